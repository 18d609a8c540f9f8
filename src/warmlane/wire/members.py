from collections.abc import Mapping

from warmlane.wire.document import Document, with_members


def extended(document: Document, name: str, members: Mapping[str, bytes]) -> dict[str, bytes]:
    """A member that is an object, or absent, with some of its own members set."""
    # Not from `fields`, where NaN and half an emoji have stand-ins.
    return {name: with_members(document.bytes_of(name) if name in document.fields else None, members)}
