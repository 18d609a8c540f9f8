"""From a provider's model rules to the contract for one model."""

from collections.abc import Iterator, Sequence

import msgspec

from warmlane.catalog.builtin import builtin, builtin_names, unknown_provider
from warmlane.catalog.names import spellings
from warmlane.catalog.schema import ModelRule, Rules
from warmlane.catalog.tables import Table, merge, parse, without_removed
from warmlane.core.contract import Contract, Format
from warmlane.core.errors import InputError

_REQUIRED = {"markers": {"dialect", "lifetimes"}, "rental": {"api"}}


def contract_for(rules: Sequence[ModelRule], model: str, format: Format) -> Contract:
    table: Table = {}
    for rule in _applying(rules, spellings(model), format):
        table = merge(table, rule.cache)
    table = without_removed(table)
    # A rule such as `markers.limit = 2` adjusts the models that have markers, and leaves the rest alone.
    for key, required in _REQUIRED.items():
        if not required <= table.get(key, {}).keys():
            table.pop(key, None)
    return msgspec.convert(table, Contract)


def check_rules(earlier: Sequence[ModelRule], rules: Rules, path: str) -> None:
    """Raise now for anything that would otherwise fail on some model's first request."""
    seen = _anything_set({}, earlier)
    places = [path, *(f"{path}.models[{index}]" for index in range(len(rules.models)))]
    for place, rule in zip(places, rules.model_rules, strict=True):
        if rule.use is not None and rule.use not in builtin_names():
            raise InputError(f"{place}.use: {unknown_provider(rule.use, builtin_names())}")
        if rule.use_format and not rule.use:
            raise InputError(f"{place}.use_format: has no effect without `use`")
        seen = _anything_set(seen, [rule])
        parse(seen, Contract, f"{place}.cache")


def _applying(rules: Sequence[ModelRule], names: frozenset[str], format: Format) -> Iterator[ModelRule]:
    for rule in rules:
        if rule.applies(names, format):
            yield from _applying(_used(rule), names, rule.use_format or format)
            yield rule


def _anything_set(table: Table, rules: Sequence[ModelRule]) -> Table:
    """The rules laid over each other as though one model matched them all."""
    for rule in rules:
        table = merge(_anything_set(table, _used(rule)), without_removed(rule.cache))
    return table


def _used(rule: ModelRule) -> Sequence[ModelRule]:
    return builtin(rule.use)[1].model_rules if rule.use else ()
