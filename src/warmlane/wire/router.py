"""A router's own fields: what the client asks of it, and how to pin a host."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.json import encode

from warmlane.wire.document import Document
from warmlane.wire.members import extended
from warmlane.wire.pieces import as_list
from warmlane.wire.values import at

NAME_THE_HOST = "X-OpenRouter-Metadata"  # only chat replies name it unasked
# With any of these, the client has said how to choose.
OWN_ROUTING = ("order", "sort", "preferred_max_latency", "preferred_min_throughput")
OWN_ROUTING_MODELS = (":nitro", ":floor", ":exacto")


class Wishes(Struct, frozen=True):
    """The client's limits on who may serve. They also stay in the request, for the router to enforce."""

    only: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    quantizations: tuple[str, ...] = ()
    needs: frozenset[str] = frozenset()  # parameters that a host without them would ignore
    policies: bytes = b""  # those that only the router can check, such as zero data retention


def wishes_of(document: Document, model: str) -> Wishes | None:
    """None where the client routes for itself."""
    provider = document.get("provider")
    if provider is None:
        provider = {}
    if not isinstance(provider, dict) or provider.get("allow_fallbacks") is False:
        return None
    if any(map(provider.get, OWN_ROUTING)) or document.get("models") or model.endswith(OWN_ROUTING_MODELS):
        return None
    if "preset" in document.fields or "@preset" in model:  # a preset may hold preferences that we cannot see
        return None
    lists = ("only", "ignore", "quantizations")
    only, ignore, quantizations = (
        tuple(str(x).lower() for x in as_list(provider.get(name))) for name in lists
    )
    policies = {name: value for name, value in provider.items() if name not in lists}
    return Wishes(only, ignore, quantizations, _needs(document), encode(policies) if policies else b"")


def _needs(document: Document) -> frozenset[str]:
    kinds = [at(document.get(name), "format", "type") for name in ("text", "output_config")]
    kinds.append(at(document.get("response_format"), "type"))
    needs = {
        "tools": len(document.fields.get("tools", b"")) > len(b"null"),
        "response_format": "json_object" in kinds or "json_schema" in kinds,
        "structured_outputs": "json_schema" in kinds,
    }
    return frozenset(name for name, needed in needs.items() if needed)


def pinning(document: Document, tag: str) -> Mapping[str, bytes]:
    return extended(document, "provider", {"order": encode([tag]), "allow_fallbacks": b"false"})
