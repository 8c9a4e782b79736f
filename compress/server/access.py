"""Who may ask: the holder of the token or, where there is none, this machine's own programs."""

import re
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from compress.errors import CompressError

_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_PUBLIC_PATH = re.compile(r"/(|health|docs|openapi\.json|(static|docs/static)/[\w.-]+)")
"""These tell nothing of any database."""


def check_exposure(host: str, token: str | None) -> None:
    """Refuses to listen beyond this machine without a token."""
    if token is None and host not in ("127.0.0.1", "localhost"):
        raise CompressError(
            f"Listening on {host!r} needs a token. Set COMPRESS_TOKEN to a long random text."
        )
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise CompressError("A token must be ASCII letters, digits and signs, with no spaces.")


class AccessControl:
    """Middleware that refuses a request before its body is read."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, public = Headers(scope=scope), _PUBLIC_PATH.fullmatch(scope["path"])
        if self._token:
            if public or _bears(self._token, headers):
                return None
            detail = "Give the server's token, in the header `Authorization: Bearer TOKEN`."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # A site can point its own name at 127.0.0.1, and its scripts may then read the replies.
        if not _LOCAL_HOST.fullmatch(headers.get("host", "")):
            detail = "Without a token, the Host header must be 127.0.0.1 or localhost."
            return JSONResponse({"detail": detail}, 403)
        if not public and _from_another_site(headers):
            return JSONResponse({"detail": "Another site's page may not use this server."}, 403)
        return None


def _bears(token: str, headers: Headers) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and compare_digest(given.strip().encode(), token.encode())


def _from_another_site(headers: Headers) -> bool:
    """A browser sends no Origin for a link or an image, but it does send Sec-Fetch-Site."""
    origin, site = headers.get("origin"), headers.get("sec-fetch-site")
    own_origin = f"http://{headers['host']}"
    return origin not in (None, own_origin) or site not in (None, "none", "same-origin")
