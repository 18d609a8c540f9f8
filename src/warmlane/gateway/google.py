"""Access tokens for Vertex, from Google's application default credentials."""

import logging
import time

from warmlane.core.errors import InputError

log = logging.getLogger("warmlane")

SCOPE = "https://www.googleapis.com/auth/cloud-platform"
REFRESH_EVERY_S = 1200  # a token lasts an hour
RETRY_S = 30


class GoogleToken:
    """Its methods block, so the gateway calls them from a thread."""

    def __init__(self, where: str) -> None:
        try:
            import google.auth
            from google.auth.transport.requests import Request
        except ImportError:
            raise InputError(
                f"{where}: google_credentials needs the extra: pip install '.[google]'"
            ) from None
        self._request, self._errors = Request(), google.auth.exceptions.GoogleAuthError
        try:
            self._credentials = google.auth.default(scopes=[SCOPE])[0]
            self._credentials.refresh(self._request)  # type: ignore[no-untyped-call]
        except self._errors as error:
            advice = "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
            raise InputError(f"{where}: no Google access token ({type(error).__name__}); {advice}") from None
        self.due_at = time.time() + REFRESH_EVERY_S

    def __str__(self) -> str:
        return str(self._credentials.token)

    def is_due(self) -> bool:
        return time.time() >= self.due_at

    def refresh(self) -> None:
        self.due_at = time.time() + RETRY_S
        try:
            self._credentials.refresh(self._request)  # type: ignore[no-untyped-call]
            self.due_at = time.time() + REFRESH_EVERY_S
        except self._errors as error:
            log.warning("cannot refresh the Google access token (%s)", type(error).__name__)
