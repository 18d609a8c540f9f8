"""Seeing through compression, in small steps and never without bound."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from aiohttp.compression_utils import (
    BrotliDecompressor,
    DecompressionBaseHandler,
    ZLibDecompressor,
    ZSTDDecompressor,
)

MAX_EXPANSION = 100  # prompts shrink about fivefold
FREE_BYTES = 8 * 2**20  # may come of any stretch, however short
STEP_BYTES = 2**20
SLICE_BYTES = 2**14

CODINGS: dict[str, Callable[[], DecompressionBaseHandler]] = {
    "gzip": lambda: ZLibDecompressor("gzip"),
    "deflate": lambda: ZLibDecompressor("deflate"),
    "br": BrotliDecompressor,
    "zstd": ZSTDDecompressor,
}


class BadEncodingError(Exception):
    pass


class OverCompressedError(BadEncodingError):
    pass


class Expander:
    def __init__(self, coding: str) -> None:
        self._decoder, self._allowed = CODINGS[coding](), FREE_BYTES

    def parts(self, data: bytes) -> Iterator[bytes]:
        """Each is about a step at most, and may be empty."""
        for start in range(0, len(data), SLICE_BYTES):
            piece = data[start : start + SLICE_BYTES]
            self._allowed = min(self._allowed, FREE_BYTES) + MAX_EXPANSION * len(piece)
            yield (part := self._step(piece))
            while part and self._decoder.data_available:
                yield (part := self._step(b""))

    def _step(self, piece: bytes) -> bytes:
        try:
            part = self._decoder.decompress_sync(piece, STEP_BYTES)
        except Exception:  # each library has an error of its own
            raise BadEncodingError from None
        self._allowed -= len(part)
        if self._allowed < 0:
            raise OverCompressedError
        return part


@lru_cache(maxsize=64)
def readable_codings(accept_encoding: str) -> str:
    """What the client accepts, less what we could not read usage from."""
    offers = accept_encoding.split(",")
    kept = [offer for offer in offers if offer.partition(";")[0].strip().lower() in (*CODINGS, "identity")]
    return ",".join(kept).strip() or "identity"
