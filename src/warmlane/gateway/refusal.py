import msgspec
from aiohttp import web

from warmlane.gateway.headers import format_hinted_by
from warmlane.wire.endpoints import FORMATS, endpoint_of


class Refusal(Exception):
    """An answer of our own in place of an upstream's."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers

    def response(self, request: web.BaseRequest) -> web.Response:
        endpoint = endpoint_of(request.path)
        wire = endpoint.wire if endpoint else FORMATS[format_hinted_by(request.headers)]
        message = f"Warmlane: {self}".encode(errors="replace").decode()
        body = msgspec.json.encode(wire.error(self.status, self.code, message))
        return web.Response(
            status=self.status, body=body, headers=self.headers, content_type="application/json"
        )
