"""The endpoint under audit, worked out from what the user typed."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from warmlane.catalog import Catalog, Provider
from warmlane.config import checked_url, key_in
from warmlane.core.contract import Contract, Format
from warmlane.core.errors import InputError
from warmlane.net.urls import joined
from warmlane.wire import probes
from warmlane.wire.endpoints import endpoint_of

GENERIC = "openai-compatible"
# Where it is not PROVIDER_API_KEY.
KEY_VARIABLES = {"alibaba": "DASHSCOPE_API_KEY", "vertex": "VERTEX_ACCESS_TOKEN"}

_METHOD = re.compile(
    r"(/chat/completions|/completions|/responses|/messages|(/publishers/\w+)?/models/.+:\w+)$"
)


@dataclass(frozen=True, kw_only=True)
class Subject:
    provider: Provider
    origin: str
    base_path: str
    style: probes.Style
    key: str | None = field(repr=False)
    key_variable: str | None

    @property
    def contract(self) -> Contract:
        return self.provider.contract(self.style.model, self.style.format)

    def url(self, path: str) -> str:
        """Of a path under the API's version."""
        version = "/v1beta" if self.style.format == "gemini" else "/v1"
        return self.origin + joined(self.base_path, version + path)

    def credentials(self, key: str | None) -> dict[str, str]:
        header = self.provider.endpoint(self.style.format).auth_header
        return {header: f"Bearer {key}" if header == "authorization" else key} if key else {}


def subject_of(
    url: str,
    model: str,
    catalog: Catalog,
    *,
    provider_name: str | None = None,
    format: Format | None = None,
    key_variable: str | None = None,
    markers: bool | None = None,
) -> Subject:
    """The URL may be an origin, a base URL, or the whole address of an inference call."""
    if not model.strip():
        raise InputError("--model must name a model")
    parts = urlsplit(checked_url(url, "URL"))
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path
    known = map(catalog.provider, catalog.names())
    provider = catalog.provider(provider_name or next((p.name for p in known if _owns(p, origin)), GENERIC))
    if endpoint := endpoint_of(path):
        format, path = format or endpoint.wire.name, _METHOD.sub("", path)
    format = format or _usual_format(provider, model, path)
    if format not in provider.formats:
        raise InputError(
            f"{provider.name} does not speak {format}; give --format {' or '.join(provider.formats)}"
        )
    api_path = provider.endpoint(format).api_path
    if api_path != "/v1" and (not path or (path == provider.api_path and _owns(provider, origin))):
        path = api_path
    vertex = "/projects/" in path or provider.name == "vertex"
    if markers is None:
        # An unknown host that speaks Messages most likely caches as Anthropic does.
        contract = provider.contract(model, format)
        markers = format == "messages" if provider.name == GENERIC else _needs_markers(contract)
    elif markers and format in ("completions", "gemini"):
        raise InputError(f"--markers: the {format} format has no cache markers")
    # A key that we pick up unasked must go nowhere but to its issuer.
    if key_variable is None and _owns(provider, origin):
        key_variable = KEY_VARIABLES.get(
            provider.name, re.sub(r"\W", "_", provider.name.upper()) + "_API_KEY"
        )
    return Subject(
        provider=provider,
        origin=origin,
        base_path=path,
        style=probes.Style(format=format, model=model, marked=markers, vertex=vertex),
        key=None if key_variable is None else key_in(key_variable, "--api-key-env"),
        key_variable=key_variable,
    )


def _owns(provider: Provider, origin: str) -> bool:
    return provider.url == re.sub(r"^(https://.*):443$", r"\1", origin.lower())


def _usual_format(provider: Provider, model: str, path: str) -> Format:
    if provider.name in ("vertex", "azure") and model.startswith("claude"):
        return "messages"  # these sell Claude in no other format
    at_path = (each for each in provider.formats if provider.endpoint(each).api_path == path)
    return next(at_path, provider.formats[0])


def _needs_markers(contract: Contract) -> bool:
    return not contract.automatic and contract.markers is not None
