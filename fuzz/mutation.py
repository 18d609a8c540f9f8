"""Mutations that keep JSON well-formed, since flipped bytes seldom get past a parser."""

import json
import re
from contextlib import suppress

ODD_VALUES = [
    *("null", "true", "false", "0", "-1", "0.5", "1e14", "1e308", "1e999", "NaN", "-Infinity"),
    *(str(2**bits - 1) for bits in (23, 31, 63, 64, 200)),
    *('""', '" "', '"}"', '"\\"]"', '"\\\\"', '"é\\n"', '"\\ud83d"', '"\\u0000"', '"1e999"', '"NaN"'),
    *('"0001-01-01T00:00:00+23:00"', '"9999-12-31T23:59:59-23:00"', f'"{"9" * 400}s"', '"{\\"a\\":"'),
    *("[]", "{}", '[""]', "[null]", "[[]]", "[{}]", '{"type":[]}', '{"type":"ephemeral"}'),
]
LAYOUTS = [(",", ":"), (",", ":"), (", ", ": "), (" ,\t", " : ")]

_ON_A_LINE = re.compile(rb"[{\[].*[}\]]").finditer
_WORDS = re.compile(rb"[\w.+-]+|[\r\n]+").finditer


class Verbatim(str):
    """JSON that is written as it stands."""


class Members(list):
    """An object as pairs, so that a key can be repeated."""


def mutated(data, seeds, random):
    for _ in range(random.choice((1, 1, 2, 4))):
        mutate = random.choices((_in_a_value, _in_a_word, _of_lines), (8, 1, 1))[0]
        data = mutate(data, random.choice(seeds), random)
    return data


def _in_a_value(data, other, random):
    start, end, root = _some_value(data, random)
    if not root:
        return _in_a_word(data, other, random)
    holder, index = random.choice(_places(root))
    donor, at = random.choice(_places(_some_value(other, random)[2] or root))
    value, kind = _value(holder, index), random.randrange(10)
    if kind == 0 and holder is not root:
        del holder[index]
    elif kind == 1:
        holder.insert(index, holder[index])
    elif kind == 2:
        random.shuffle(holder)
    elif kind in (3, 4) and isinstance(donor, Members) == isinstance(holder, Members):
        key, copy = donor[at][0] if isinstance(donor, Members) else None, _copy(_value(donor, at))
        holder.insert(index + random.randrange(2), copy if key is None else (key, copy))
    else:
        depth = random.choice((1, 1, 1, 1, 1, 1, 400, random.randrange(900, 1000)))
        choices = [
            *[Verbatim(random.choice(ODD_VALUES))] * 4,
            _copy(_value(donor, at)),
            Verbatim("[" * depth + _copy(value) + "]" * depth),
            _value(value, 0) if isinstance(value, list) and value else _copy(value).lower(),
        ]
        new = random.choice(choices)
        holder[index] = (holder[index][0], new) if isinstance(holder, Members) else new
    return data[:start] + _written(root[0], *random.choice(LAYOUTS)).encode() + data[end:]


def _in_a_word(data, other, random):
    start, end = random.choice([word.span() for word in _WORDS(data)] or [(0, 0)])
    words = [word[0] for word in _WORDS(other)] or [b""]
    new = random.choice((random.choice(words), random.choice(ODD_VALUES).strip('"').encode()))
    return data[:start] + new + data[end:]


def _of_lines(data, other, random):
    lines = data.splitlines(keepends=True)
    place, count = random.randint(0, len(lines)), random.randrange(3)
    donors = [*other.splitlines(keepends=True), b"\n", b"\r\n", b"\xef\xbb\xbf", b": note\n\n"]
    first = random.randrange(len(donors))
    lines[place : place + random.randrange(2)] = donors[first : first + count]
    return b"".join(lines)


def _some_value(data, random):
    """The span of the whole, or else of one line's JSON, and a list that holds its value."""
    lines = [found.span() for found in _ON_A_LINE(data)]
    for start, end in [(0, len(data)), *random.sample(lines, min(3, len(lines)))]:
        if data.count(b"[", start, end) < 150:
            with suppress(ValueError, RecursionError):
                return start, end, [json.loads(data[start:end], object_pairs_hook=Members)]
    return 0, 0, None


def _places(holder):
    places = [(holder, index) for index in range(len(holder))]
    inner = [value for place in places if isinstance(value := _value(*place), list)]
    return places + [place for value in inner for place in _places(value)]


def _value(holder, index):
    return holder[index][1] if isinstance(holder, Members) else holder[index]


def _copy(value):
    return Verbatim(_written(value, ",", ":"))


def _written(value, comma, colon):
    if isinstance(value, Members):
        members = [json.dumps(key) + colon + _written(each, comma, colon) for key, each in value]
        return "{" + comma.join(members) + "}"
    if isinstance(value, list):
        return "[" + comma.join([_written(each, comma, colon) for each in value]) + "]"
    return value if isinstance(value, Verbatim) else json.dumps(value)
