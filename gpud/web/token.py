"""The listener asks for a token, if the admin has set one."""

import base64
import binascii
import hmac
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_PUBLIC_PATHS = ("/-/healthy", "/-/ready")


def require(token: Callable[[], str | None]) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        wanted, given = token(), _given(request.headers.get("Authorization", ""))
        if (
            wanted is None
            or request.path in _PUBLIC_PATHS
            or hmac.compare_digest(wanted.encode(), given)
        ):
            return await handler(request)
        # After a Basic challenge a browser waits for a password, and never gives a script the 401.
        scheme = "Bearer" if "Gpud-Refresh" in request.headers else "Basic"
        raise web.HTTPUnauthorized(
            text="gpud needs its token. Send it as a bearer token, or as any user's password.\n",
            headers={"WWW-Authenticate": f'{scheme} realm="gpud"'},
        )

    return check


def _given(header: str) -> bytes:
    """Return the header's token. A browser cannot send a bearer token, so a password counts too."""
    scheme, _, value = header.encode(errors="replace").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except binascii.Error:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else b""
