"""A refusal, and how each API spells it."""

from typing import Any, Literal

Json = dict[str, Any]
ErrorStyle = Literal["openai", "anthropic", "google", "router"]

_ANTHROPIC = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_GOOGLE = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


class Refused(Exception):
    """The host will not serve this request."""

    def __init__(
        self,
        message: str,
        status: int = 400,
        *,
        param: str | None = None,
        code: str | None = None,
        retry_after: float | None = None,
        provider: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code
        self.retry_after = retry_after
        self.provider = provider  # set when a router passes on the refusal of a host behind it

    def body(self, style: ErrorStyle) -> Json:
        message, ours = str(self), self.status >= 500
        error: Json
        match style:
            case "anthropic":
                kind = _ANTHROPIC.get(self.status, "api_error" if ours else "invalid_request_error")
                return {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_sim"}
            case "google":
                kind = _GOOGLE.get(self.status, "INTERNAL" if ours else "INVALID_ARGUMENT")
                error = {"code": self.status, "message": message, "status": kind}
                if self.retry_after is not None:
                    info = "type.googleapis.com/google.rpc.RetryInfo"
                    error["details"] = [{"@type": info, "retryDelay": f"{self.retry_after:g}s"}]
            case "router":
                error = {"code": self.status, "message": message}
                if self.provider:
                    error["message"] = "Provider returned error"
                    error["metadata"] = {"provider_name": self.provider, "raw": message}
            case "openai":
                kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
                kind = "server_error" if ours else kind
                error = {"message": message, "type": kind, "param": self.param, "code": self.code}
        return {"error": error}

    def headers(self, style: ErrorStyle) -> dict[str, str]:
        if self.retry_after is None or style == "google":  # Google states the wait in the body only
            return {}
        return {"retry-after": f"{self.retry_after:g}"}
