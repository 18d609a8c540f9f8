"""Seeded text like a coding agent's. Quotes, escapes and non-ASCII matter: they slow JSON parsers."""

import random

NAMES = "cache request buffer index token route config session result parser worker queue ledger reply"
WORDS = (
    "the a of to and in that is it for with this we should not when then because before after each "
    "test function file change error value returns fails reads writes calls missing first again instead"
)
CODE = (
    "def {a}_{b}(self, {c}: str, limit: int = {n}) -> dict[str, int]:",
    '    """Return the {a} of each {b}, or None."""',
    "    if not self.{a} or len({b}) > {n}:",
    '        raise ValueError(f"bad {a}: {{{b}!r}}\\n")',
    '    {a} = {b}.get("{c}", {n})  # {b} may be stale',
    "    for {a} in sorted(self.{b}_{c}):",
    "        yield await self.{a}.{b}({c}, timeout={n})",
    "\treturn {a}.{b}({c}[{n}:])",
    "src/{a}/{b}.py:{n}: warning: unused name '{c}'",
    "tests/test_{a}.py::test_{b}_{c} PASSED [{n} ms]",
    "",
)
NON_ASCII = ("→ done ✓", "naïve café", "— “as is”", "缓存命中", "größer", "🚀")
LINES = 4000


def code_line(rng):
    a, b, c = rng.sample(NAMES.split(), 3)
    return rng.choice(CODE).format(a=a, b=b, c=c, n=rng.randrange(1000))


def prose_line(rng):
    words = rng.choices(WORDS.split(), k=rng.randint(5, 25))
    words.insert(
        rng.randrange(len(words)), rng.choice(("{}", "`{}`", '"{}"')).format(rng.choice(NAMES.split()))
    )
    return " ".join(words).capitalize() + "."


def corpus(make_line):
    rng = random.Random(make_line.__name__)
    return [
        make_line(rng) + (f" {rng.choice(NON_ASCII)}" if rng.random() < 0.03 else "") for _ in range(LINES)
    ]


CODE_LINES = corpus(code_line)
PROSE_LINES = corpus(prose_line)


def draw(lines, rng, size):
    # Lines average over 40 characters, so this many nearly always suffice.
    return "\n".join(rng.choices(lines, k=int(size) // 30 + 2))[: int(size) + 1].strip() or "ok"


def code(rng, size):
    return draw(CODE_LINES, rng, size)


def prose(rng, size):
    return draw(PROSE_LINES, rng, size)
