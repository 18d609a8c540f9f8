"""Rented cache objects in each host's API: what goes into one, how a request uses it, what replies say."""

import hashlib
import re
from abc import ABC, abstractmethod
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.json import encode

from warmlane.core.lease import Api, Lease
from warmlane.core.prompt import INNER
from warmlane.wire.document import Document, Splice, spliced
from warmlane.wire.format import Request
from warmlane.wire.pieces import as_list
from warmlane.wire.values import label, whole_number

Operation = tuple[str, str, str, bytes | None]  # method, path, query, body

_MINIMUM = re.compile(rb"min_total_token_count=(\d{1,9})").search


class CacheObject(Struct, kw_only=True):
    name: str
    label: str | None
    tokens: int | None
    expires_at: float | None
    ready: bool = True


class ObjectApi(ABC):
    collection: str
    setup: tuple[str, ...]  # members that belong inside an object
    history: str
    extends_on_use = False

    @abstractmethod
    def root_of(self, path: str) -> str:
        """Where objects live, for requests to this inference path."""

    @abstractmethod
    def rentable_depth(self, request: Request, depth: int) -> int:
        """The longest prefix that an object can hold and that is not past `depth`, or 0."""

    @abstractmethod
    def create(self, lease: Lease, content: bytes, ttl_s: int, kms_key: str | None) -> Operation: ...

    @abstractmethod
    def read(self, reply: dict[str, Any]) -> CacheObject | None: ...

    @abstractmethod
    def listed(self, reply: dict[str, Any]) -> tuple[list[CacheObject], str | None]:
        """One page of objects, and the token for the next."""

    def extend(self, lease: Lease, ttl_s: int) -> Operation:
        return "PATCH", self.path_of(lease), "updateMask=ttl", encode({"ttl": f"{ttl_s}s"})

    def path_of(self, lease: Lease) -> str:
        return f"{lease.root}/{self.collection}/{(lease.name or '').rpartition('/')[2]}"

    def content(self, request: Request, depth: int) -> bytes:
        """The members that make up the prefix, in the client's own bytes."""
        document, (whole, blocks) = request.document, _position(request, depth)
        members = [b'"%s":%s' % (name.encode(), document.bytes_of(name)) for name in self._setup_in(document)]
        items = [
            document.body[slice(*request.history.span_of(index))] for index in range(whole + bool(blocks))
        ]
        if blocks:
            item = Document(items[-1])
            starts, parts = _parts(item)
            items[-1] = spliced(
                item.body, [(starts[blocks - 1] + len(parts[blocks - 1]), item.span("parts")[1], b"]")]
            )
        return b",".join([*members, b'"%s":[%s]' % (self.history.encode(), b",".join(items))])

    def splices(self, request: Request, depth: int, name: str) -> list[Splice]:
        return []

    def headers(self, name: str, new_ttl_s: int | None) -> dict[str, str]:
        return {}

    def _setup_in(self, document: Document) -> list[str]:
        return [name for name in self.setup if name in document.fields]


class GeminiObjects(ObjectApi):
    collection, history = "cachedContents", "contents"
    setup = ("systemInstruction", "system_instruction", "tools", "toolConfig", "tool_config")

    def root_of(self, path: str) -> str:
        root = re.split("/publishers/|/models/", path)[0]
        # The Gemini API has cache objects only in its beta.
        return root if "/projects/" in root else root.removesuffix("/v1") + "/v1beta" * root.endswith("/v1")

    def rentable_depth(self, request: Request, depth: int) -> int:
        prompt, pieces = request.prompt, request.history.pieces
        if not request.history.is_list:
            return 0
        head = prompt.depth - sum(len(piece.kinds) for piece in pieces)
        for cut in range(min(depth, prompt.depth - 1), max(head, 1) - 1, -1):
            if prompt.kinds[cut - 1] != INNER:
                whole, blocks = _position(request, cut)
                last = whole + bool(blocks) - 1
                # An object may not end on the model's turn, and a turn of function results is never split.
                ends_well = last < 0 or pieces[last].role != "model"
                if ends_well and not (blocks and re.search(rb"unction_?[rR]esponse", _item(request, last))):
                    return cut
        return 0

    def create(self, lease: Lease, content: bytes, ttl_s: int, kms_key: str | None) -> Operation:
        _, on_vertex, place = lease.root.partition("/projects/")
        model = (
            f"projects/{place}/publishers/google/models/{lease.model}"
            if on_vertex
            else f"models/{lease.model}"
        )
        fields: dict[str, object] = {"model": model, "displayName": lease.label, "ttl": f"{ttl_s}s"}
        fields |= {"encryptionSpec": {"kmsKeyName": kms_key}} if kms_key else {}
        return "POST", f"{lease.root}/{self.collection}", "", b"%s,%s}" % (encode(fields)[:-1], content)

    def splices(self, request: Request, depth: int, name: str) -> list[Splice]:
        document, starts = request.document, request.history.starts
        whole, blocks = _position(request, depth)
        splices = document.remove(self._setup_in(document)) + document.put({"cachedContent": encode(name)})
        splices.append((starts[0], starts[whole], b""))
        if blocks:
            parts = _parts(Document(_item(request, whole)))[0]
            splices.append((starts[whole] + parts[0], starts[whole] + parts[blocks], b""))
        return splices

    def read(self, reply: dict[str, Any]) -> CacheObject | None:
        if not (name := label(reply.get("name"))):
            return None
        try:
            expires_at = datetime.fromisoformat(reply["expireTime"]).timestamp()
        except (KeyError, TypeError, ValueError):
            expires_at = None
        tokens = whole_number(reply, "usageMetadata", "totalTokenCount")
        return CacheObject(
            name=name, label=label(reply.get("displayName")), tokens=tokens, expires_at=expires_at
        )

    def listed(self, reply: dict[str, Any]) -> tuple[list[CacheObject], str | None]:
        token = reply.get("nextPageToken")
        return _read_all(self, reply.get("cachedContents")), token if isinstance(token, str) else None


class MoonshotObjects(ObjectApi):
    """A request keeps its messages and names the object in a header, so the host checks the match."""

    collection, history, setup = "caching", "messages", ("tools",)
    extends_on_use = True
    HEADER = "X-Msh-Context-Cache"

    def root_of(self, path: str) -> str:
        return path.removesuffix("/chat/completions")

    def rentable_depth(self, request: Request, depth: int) -> int:
        pieces = request.history.pieces
        best, cut = 0, request.prompt.depth - sum(len(piece.kinds) for piece in pieces)
        for piece in pieces[:-1]:
            cut += len(piece.kinds)
            best = cut if cut <= depth and piece.role in ("system", "user") else best
        return best

    def create(self, lease: Lease, content: bytes, ttl_s: int, kms_key: str | None) -> Operation:
        fields = {"model": "moonshot-v1", "name": lease.label, "ttl": ttl_s}  # the family, not the model
        return "POST", f"{lease.root}/{self.collection}", "", b"%s,%s}" % (encode(fields)[:-1], content)

    def headers(self, name: str, new_ttl_s: int | None) -> dict[str, str]:
        return {self.HEADER: name} | ({f"{self.HEADER}-Reset-TTL": str(new_ttl_s)} if new_ttl_s else {})

    def read(self, reply: dict[str, Any]) -> CacheObject | None:
        if not (name := label(reply.get("id"))) or reply.get("status") == "error":
            return None
        return CacheObject(
            name=name,
            label=label(reply.get("name")),
            tokens=whole_number(reply, "tokens"),
            expires_at=whole_number(reply, "expired_at"),
            ready=reply.get("status") != "pending",
        )

    def listed(self, reply: dict[str, Any]) -> tuple[list[CacheObject], str | None]:
        return _read_all(self, reply.get("data")), None


APIS: dict[Api, ObjectApi] = {
    "gemini": GeminiObjects(),
    "vertex": GeminiObjects(),
    "moonshot": MoonshotObjects(),
}


def fingerprint(content: bytes) -> bytes:
    """A collision would put another prompt before the model, so this hash is a cryptographic one."""
    return hashlib.sha256(content).digest()


def minimum_in(error: bytes) -> int | None:
    found = _MINIMUM(error)
    return int(found[1]) if found else None


def _position(request: Request, depth: int) -> tuple[int, int]:
    """How many whole items of the history a prefix holds, and how many blocks of the next."""
    left = depth - sum(len(piece.kinds) for piece in request.head.values())
    for whole, piece in enumerate(request.history.pieces):
        if left < len(piece.kinds):
            return whole, left - piece.kinds.count(INNER, 0, left)
        left -= len(piece.kinds)
    raise ValueError("an object must leave the request something to send")


def _item(request: Request, index: int) -> bytes:
    return request.document.body[slice(*request.history.span_of(index))]


def _parts(item: Document) -> tuple[list[int], list[Any]]:
    parts = item.items("parts") or []
    return item.item_starts("parts", parts), parts


def _read_all(api: ObjectApi, entries: object) -> list[CacheObject]:
    return [found for entry in as_list(entries) if isinstance(entry, dict) and (found := api.read(entry))]
