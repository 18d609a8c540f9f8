"""Telling one model's many spellings from its relatives' names."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple

from warmlane.catalog.names import MAX_NAME
from warmlane.catalog.offers import Offer

_DATE = re.compile(r"[-@](20\d\d)-?(\d\d)-?(\d\d)\b")
_TUNED = re.compile(r"-(instruct|it|versatile|instant)\b")  # the last two are Groq's
_QUANTIZATION = re.compile(r"-(bf16|(?:nv|mx)?fp\d+|int[48]|awq)\b")
_REWRITES = (
    (r"-v?1:0$|:0$|@default$|-maas$", ""),  # Bedrock's and Vertex's endings
    (r"^((global|regional|us|eu|apac)\.)?(?!deepseek)[a-z]+\.(?=[a-z])", ""),  # Bedrock's region and maker
    (r"^(databricks-)?(meta-(?=llama)|zai-(?=glm)|nvidia-(?=nemotron))?", ""),
    (r"(?<=\d)p(?=\d)", "."),  # Fireworks writes 3.1 as 3p1
    (r"^llama-v(?=\d)", "llama-"),
    (r"^deepseek-chat-(?=v\d)", "deepseek-"),
    (r"^claude-(\d(?:[.-]\d)?)-([a-z]+)", r"claude-\2-\1"),
    (r"^(claude-.*)-latest$", r"\1"),
    (r"\+", "-plus"),
)


class Name(NamedTuple):
    words: tuple[str, ...]  # any difference here is another model
    date: str  # hosts often leave these two out
    tuned: bool


@cache
def parsed(model: str) -> Name:
    name = model[:MAX_NAME].strip().lower().rpartition("/")[2]
    date, tuned = _DATE.search(name), _TUNED.search(name)
    for optional in (_DATE, _TUNED, _QUANTIZATION):
        name = optional.sub("", name)
    for pattern, replacement in _REWRITES:
        name = re.sub(pattern, replacement, name)
    # A size stays whole, or Qwen3-1.7B would be a Qwen3.1 of 7B.
    words = re.findall(r"\d+\.\d+b\b|\d+|[^\W\d_]+", name)
    return Name(tuple(words), "".join(date.groups()) if date else "", bool(tuned))


def same_model(model: str, offers: Sequence[Offer]) -> Callable[[str], bool]:
    """A test for the model's other names.

    A date, or `instruct`, tells two names apart only if some host sells both.
    """
    wanted = parsed(model)
    kin = [offer for offer in offers if parsed(offer.model).words == wanted.words]
    sold = defaultdict(set)
    for offer in kin:
        sold[offer.provider.name].add(parsed(offer.model))
    dates = {name.date for names in sold.values() if len({each.date for each in names}) > 1 for name in names}
    by_tuning = any(len({name.tuned for name in names}) > 1 for names in sold.values())

    def identity(name: Name) -> Name:
        return Name(name.words, name.date if name.date in dates else "", name.tuned and by_tuning)

    return lambda other: identity(parsed(other)) == identity(wanted)


def quantization(model: str) -> str | None:
    found = _QUANTIZATION.search(model.lower())
    return found[1] if found else None


def near_names(model: str, offers: Sequence[Offer], count: int = 6) -> list[str]:
    """The names that hold this one, shortest first, then those that look like it."""
    names: dict[str, str] = {}
    for offer in offers:
        words, date, _ = parsed(offer.model)
        if ":" not in offer.model:
            names.setdefault(" ".join((*words, date)).strip(), offer.model.rpartition("/")[2].lower())
    wanted = " ".join(parsed(model).words)
    longer = sorted((key for key in names if f" {wanted} " in f" {key} "), key=len)
    keys = dict.fromkeys([*longer, *get_close_matches(wanted, names, n=count, cutoff=0.7)])
    return [names[key] for key in keys][:count]
