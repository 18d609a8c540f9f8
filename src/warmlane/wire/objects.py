"""Keys for state that lives on one upstream: ids, names, signatures and encrypted content."""

import re
from base64 import b64encode
from hashlib import blake2b

import msgspec

# Google's SDKs send a signature back in the other base64 alphabet.
_ONE_ALPHABET = str.maketrans("-_", "+/", "=")
_VALUE = rb'"\s*:\s*("(?:[^"\\]++|\\.)++")'
_SEALED = re.compile(rb'"(?:signature|encrypted_content|thoughtSignature|thought_signature|data)' + _VALUE)
_NAMED = re.compile(rb'"(?:\w*file_id|previous_response_id|encrypted_content|cachedContent)' + _VALUE)
# vLLM fills `signature` with a random id that it never checks, and Gemini accepts two dummies.
_DUMMIES = (b"skip_thought_signature_validator", b"context_engineering_is_the_way_to_go")
_PLACEHOLDER = re.compile(
    b"|".join([b"[0-9a-f]{32}", *_DUMMIES, *map(b64encode, _DUMMIES)]).decode()
).fullmatch


def id_key(name: str) -> int:
    """`files/abc`, a URL that ends in it, and `abc` name one object."""
    return _key(name.rpartition("/")[2])


def sealed_key(blob: object) -> int | None:
    if not isinstance(blob, str) or not blob or _PLACEHOLDER(blob):
        return None
    return _key(blob.translate(_ONE_ALPHABET))


def sealed_in(reply: bytes) -> list[int]:
    """Keys of the signatures and encrypted content that a reply hands out."""
    found = (match for match in _SEALED.finditer(reply) if len(match[1]) < 2**20)
    return [key for match in found if _is_sealed(reply, match) and (key := sealed_key(_string(match[1])))]


def named_in(path: str, body: bytes) -> list[int]:
    """Keys of whatever a relayed request may name, in its path or its JSON."""
    keys = [id_key(segment.partition(":")[0]) for segment in reversed(path.split("/")) if len(segment) > 2]
    for match in _NAMED.finditer(body):
        value = _string(match[1])
        keys.append((sealed_key(value) or 0) if b"encrypted" in match[0][:20] else id_key(value))
    return keys


def _is_sealed(reply: bytes, match: re.Match[bytes]) -> bool:
    # `data` is also where media travels.
    return not match[0].startswith(b'"data"') or b"redacted_thinking" in reply or b".encrypted" in reply


def _string(quoted: bytes) -> str:
    try:
        return msgspec.json.decode(quoted, type=str)
    except ValueError:
        return ""


def _key(text: str) -> int:
    # With tenants a key proves ownership, so it takes a hash that cannot be steered.
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=8).digest(), signed=True)
