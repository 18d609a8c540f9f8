"""Request bodies that must be refused. Each is made on demand, and gives its bytes and its coding."""

import sys
import zlib
from functools import partial
from importlib import import_module

import brotli

MB = 2**20
zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def filled(before, unit, after, mb):
    return b'{"model":"own",' + before + unit * (mb * MB // len(unit)) + after, "identity"


def bomb(coding, mb):
    compressor = {
        "gzip": lambda: zlib.compressobj(wbits=31),
        "deflate": zlib.compressobj,
        "br": lambda: brotli.Compressor(quality=4, lgwin=24),
        "zstd": zstd.ZstdCompressor,
    }[coding]()
    add, end = (
        (compressor.process, compressor.finish) if coding == "br" else (compressor.compress, compressor.flush)
    )
    return b"".join([*map(add, [b" " * MB] * mb), end()]), coding


def packed(make):
    return zlib.compress(make()[0], 1), "deflate"


def hostile(mb, bomb_mb):
    message = b'{"role":"user","content":"a"},'
    tiny_messages = partial(filled, b'"messages":[', message, b"0]}", mb)
    return {
        "oversized": partial(filled, b'"prompt":"', b"a", b'"}', 65),
        "nested": partial(filled, b'"messages":', b"[", b"", mb),
        "tiny messages": tiny_messages,
        "tiny messages, compressed": partial(packed, tiny_messages),
        "empty lists": partial(filled, b'"messages":[{"content":[', b"[],", b"0]}]}", mb),
        "escapes and NaN": partial(filled, b'"n":NaN,"prompt":"', b"\\n", b'"}', mb),
        **{f"{coding} bomb": partial(bomb, coding, bomb_mb) for coding in ("gzip", "deflate", "br", "zstd")},
    }
