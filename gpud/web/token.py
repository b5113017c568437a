"""Ask for the listener's token, where the admin has set one."""

import base64
import binascii
import hmac
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_OPEN = ("/-/healthy", "/-/ready")


def gate(token: Callable[[], str | None]) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        wanted, given = token(), _given(request.headers.get("Authorization", ""))
        if wanted is None or request.path in _OPEN or hmac.compare_digest(wanted.encode(), given):
            return await handler(request)
        raise web.HTTPUnauthorized(
            text="gpud wants its token: as a bearer token, or as the password of any user name\n",
            headers={"WWW-Authenticate": 'Basic realm="gpud"'},
        )

    return check


def _given(header: str) -> bytes:
    """A browser cannot be made to send a bearer token, but it asks for a password."""
    scheme, _, value = header.encode(errors="replace").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except binascii.Error:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else b""
