from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """A bounded map that keeps what was used lately. Two generations make a hit one dict look-up."""

    def __init__(self, max_weight: int, items: Iterable[tuple[K, V]] = ()) -> None:
        self._half = max_weight // 2
        self._weight = 0
        self._new: dict[K, V] = {}
        self._old = dict(items)
        self._new_weights: dict[K, int] = {}
        self._old_weights: dict[K, int] = {}

    def get(self, key: K) -> V | None:
        value = self._new.get(key)
        if value is None and key in self._old:
            self.put(key, value := self._old.pop(key), self._old_weights.get(key, 1))
        return value

    def get_all(self, keys: Sequence[K]) -> list[V | None]:
        values = list(map(self._new.get, keys))
        if self._old and not self._old.keys().isdisjoint(keys):
            return [
                self.get(key) if value is None else value for key, value in zip(keys, values, strict=True)
            ]
        return values

    def put(self, key: K, value: V, weight: int = 1) -> None:
        if self._weight >= self._half:
            self._old, self._old_weights = self._new, self._new_weights
            self._new, self._new_weights, self._weight = {}, {}, 0
        self._weight += weight - self._new_weights.get(key, 0)
        self._new[key], self._new_weights[key] = value, weight

    def put_all(self, keys: Iterable[K], value: V) -> None:
        """More names for a value whose weight is counted under another."""
        self._new.update(dict.fromkeys(keys, value))

    def pop(self, key: K, *, freed: bool = True) -> None:
        self._old.pop(key, None)
        self._new.pop(key, None)
        self._weight -= self._new_weights.pop(key, 0) * freed

    def items(self) -> list[tuple[K, V]]:
        return list((self._old | self._new).items())
