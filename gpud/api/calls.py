"""What every route has in common: the caller, the body, the errors, and a fair turn."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from gpud.api.identity import user_of
from gpud.daemon.daemon import Daemon
from gpud.daemon.tasks import to_the_end
from gpud.model.errors import BadInput, Forbidden, GpudError, NotFound, OverLimit, StorageError
from gpud.model.job import User
from gpud.model.peer import Peer
from gpud.model.quantities import LARGEST_ID, MIB, MOST_IDS, format_size

LARGEST_REQUEST = 4 * MIB
_BODY_PATIENCE = 30.0
_STATUS = {BadInput: 400, Forbidden: 403, NotFound: 404, OverLimit: 429, StorageError: 507}

T = TypeVar("T")
Ids = Annotated[
    list[Annotated[int, msgspec.Meta(ge=0, le=LARGEST_ID)]], msgspec.Meta(max_length=MOST_IDS)
]


@dataclass(frozen=True)
class Call:
    user: User
    pid: int
    path: Mapping[str, str]
    query: Mapping[str, str]
    data: bytes

    @property
    def job_id(self) -> int:
        return int(self.path["id"])

    def body(self, kind: type[T]) -> T:
        try:
            # msgspec's own decoder refuses the lone surrogates that stand for non-UTF-8 bytes.
            return _strictly(given := json.loads(self.data), msgspec.convert(given, kind))
        except (ValueError, RecursionError) as error:
            if isinstance(error.__cause__, BadInput):
                raise error.__cause__ from None
            raise BadInput(f"bad request: {str(error)[:300]}") from None

    def options(self, kind: type[T]) -> T:
        try:
            return _strictly(given := dict(self.query), msgspec.convert(given, kind, strict=False))
        except ValueError as error:
            raise BadInput(f"bad query: {str(error)[:300]}") from None


def _strictly(given: object, read: T) -> T:
    """A field that was misspelt, or that only a later gpud knows, must not be passed over."""
    if is_dataclass(read) and isinstance(given, dict):
        known = [it.name for it in fields(read)]
        for name, value in given.items():
            if name not in known:
                raise ValueError(f"there is no field {name[:40]!r}, only {', '.join(known)}")
            _strictly(value, getattr(read, name))
    return read


Route = Callable[[Call], Awaitable[Any]]
Handler = Callable[[web.Request], Awaitable[web.Response]]


class Switchboard:
    """Serves one call at a time for each user, so that a flood waits behind itself alone."""

    def __init__(self, daemon: Daemon, *, serve_all: bool) -> None:
        self._daemon = daemon
        self._serve_all = serve_all
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    def handler(self, route: Route, *, waits: bool = False) -> Handler:
        """A route that `waits` changes nothing, and gives up its turn before it is called."""

        async def handle(request: web.Request) -> web.Response:
            user = None
            try:
                (answer, user), status = await self._serve(request, route, waits=waits), 200
            except GpudError as error:
                answer = {"error": {"code": error.code, "message": str(error)}}
                status = _STATUS.get(type(error), 409)
            return web.Response(
                body=answer if isinstance(answer, bytes) else json.dumps(answer).encode(),
                status=status,
                content_type="application/json",
                headers=self._headers(user),
            )

        return handle

    def _headers(self, user: User | None) -> dict[str, str]:
        flags = {
            "Gpud-Simulated": any(card.simulated for card in self._daemon.telemetry.cards),
            "Gpud-Cut-Off": self._daemon.lab and self._daemon.lab.sync.error,
            "Gpud-Notices": user and self._daemon.actors.messenger.inbox.of(user.name),
        }
        return {name: "true" for name, value in flags.items() if value}

    async def _serve(self, request: web.Request, route: Route, *, waits: bool) -> tuple[Any, User]:
        if (connection := request.get_extra_info("socket")) is None:
            raise BadInput("the connection was closed")
        peer, data = Peer.of(connection), await _read(request)

        async def identify() -> Call:
            group = self._daemon.settings.current.server.admin_group
            user = await asyncio.to_thread(user_of, peer.uid, group, serve_all=self._serve_all)
            return Call(user, peer.pid, request.match_info, request.query, data)

        async def take_turn() -> tuple[Call, Any]:
            call = await identify()
            return call, None if waits else await route(call)

        turn = self._turns[peer.uid]
        await turn.acquire()
        # A caller who hangs up cancels this handler, and that must not cut a change in half.
        call, result = await to_the_end(take_turn(), turn.release)
        return (await route(call) if waits else result), call.user


async def _read(request: web.Request) -> bytes:
    too_large = OverLimit(
        f"the command and environment take more than {format_size(LARGEST_REQUEST)}, "
        "which is the limit: pass long lists in a file"
    )
    if (request.content_length or 0) > LARGEST_REQUEST:
        raise too_large
    try:
        async with asyncio.timeout(_BODY_PATIENCE):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except TimeoutError:
        raise BadInput("the request did not arrive in time") from None
