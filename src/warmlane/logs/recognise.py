"""Which tool wrote a file, by its content."""

import io
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from warmlane.core.errors import InputError
from warmlane.logs import bodies, claude_code, codex, gemini_cli, litellm, opencode, openrouter
from warmlane.logs.files import SQLITE, records_in
from warmlane.logs.log import Log, Reader, leniently
from warmlane.logs.skipped import Skipped

# Bodies come last, since several other logs have a `messages` field too.
READERS = [each.READER for each in (claude_code, codex, gemini_cli, opencode, litellm, openrouter, bodies)]
FIRST_RECORDS = 50


def recognise(path: Path, stream: io.BufferedReader, skipped: Skipped) -> tuple[Reader, Log] | None:
    """None for a file with no records. Raises InputError for one that no reader claims."""
    if stream.peek(1).startswith(SQLITE) and isinstance(stream.raw, io.FileIO):
        return opencode.READER, Log(path, opencode.records_in_database(path), skipped)
    records, first = records_in(stream, lambda line, reason: skipped.add(path, line, reason)), []
    for line, data in islice(records, FIRST_RECORDS):
        first.append((line, data))
        with suppress(ValueError):
            if reader := _claimant(leniently(data)):
                return reader, Log(path, chain(first, records), skipped)
    if any(data.strip() for _, data in first):
        raise InputError(f"not a log of {', '.join(reader.name for reader in READERS[:-1])}, or requests")
    return None


def _claimant(record: object) -> Reader | None:
    if not isinstance(record, dict):
        return None
    if isinstance(page := record.get("data"), list) and page and _claimant(page[0]) is litellm.READER:
        return litellm.READER
    return next((reader for reader in READERS if reader.claims(record)), None)
