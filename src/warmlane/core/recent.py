from collections.abc import Iterable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """A bounded map that keeps what was used lately. Two generations make a hit one dict look-up."""

    def __init__(self, max_weight: int, items: Iterable[tuple[K, V]] = ()) -> None:
        self._half = max_weight // 2
        self._weight = 0
        self._new: dict[K, tuple[V, int]] = {}
        self._old = {key: (value, 1) for key, value in items}

    def get(self, key: K) -> V | None:
        if found := self._new.get(key):
            return found[0]
        if found := self._old.pop(key, None):
            self.put(key, *found)
            return found[0]
        return None

    def put(self, key: K, value: V, weight: int = 1) -> None:
        if self._weight >= self._half:
            self._old, self._new, self._weight = self._new, {}, 0
        replaced = self._new.get(key)
        self._weight += weight - replaced[1] if replaced else weight
        self._new[key] = (value, weight)

    def pop(self, key: K) -> None:
        self._old.pop(key, None)
        if found := self._new.pop(key, None):
            self._weight -= found[1]

    def items(self) -> list[tuple[K, V]]:
        return [(key, value) for key, (value, _) in (self._old | self._new).items()]
