"""Files that a ledger keeps on this machine."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

SECRET_BYTES = 32


def make_private(path: Path) -> Path:
    """Makes the folder for this file, open to its owner alone."""
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def cached_secret(path: Path) -> bytes:
    """The database's when last seen. Failing that a provisional one, on which this machine agrees."""
    provisional = os.urandom(SECRET_BYTES)
    with suppress(OSError):
        _write_whole(path, provisional, replace=False)
    with suppress(OSError):
        if len(cached := path.read_bytes()) == SECRET_BYTES:
            return cached
    return provisional


def cache_secret(path: Path, secret: bytes) -> None:
    with suppress(OSError):
        _write_whole(path, secret, replace=True)


def _write_whole(path: Path, data: bytes, *, replace: bool) -> None:
    with suppress(FileNotFoundError), NamedTemporaryFile(dir=make_private(path).parent) as draft:
        draft.write(data)
        draft.flush()
        (os.replace if replace else os.link)(draft.name, path)
