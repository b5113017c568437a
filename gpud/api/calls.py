"""Every route uses this to identify the caller, read the request and report errors."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from gpud.api.answers import Answer, UnreadAnswers
from gpud.api.identity import user_of
from gpud.daemon.services import Services
from gpud.daemon.state.settings import Settings
from gpud.daemon.tasks import run_to_completion
from gpud.model.errors import BadInput, Forbidden, GpudError, NotFound, OverLimit, StorageError
from gpud.model.formats.quantities import KIB, LARGEST_ID, MAX_IDS, MIB, format_size
from gpud.model.jobs.job import User
from gpud.system.peer import Peer

JOB_PATH = "/v1/jobs/{id:[0-9]{1,15}}"
LARGEST_REQUEST = 4 * MIB
_SMALL_REQUEST = 64 * KIB
_BODY_TIMEOUT = 30.0
_STATUS = {BadInput: 400, Forbidden: 403, NotFound: 404, OverLimit: 429, StorageError: 507}

T = TypeVar("T")
Ids = Annotated[
    list[Annotated[int, msgspec.Meta(ge=0, le=LARGEST_ID)]], msgspec.Meta(max_length=MAX_IDS)
]


@dataclass(frozen=True)
class Call:
    """A call is one request, from a user whom the kernel has identified."""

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
            given = json.loads(self.data)
            return _without_unknown_fields(given, msgspec.convert(given, kind))
        except (ValueError, RecursionError) as error:
            if isinstance(error.__cause__, BadInput):
                raise error.__cause__ from None
            raise BadInput(f"bad request: {str(error)[:300]}") from None

    def options(self, kind: type[T]) -> T:
        given = dict(self.query)
        try:
            return _without_unknown_fields(given, msgspec.convert(given, kind, strict=False))
        except ValueError as error:
            raise BadInput(f"bad query: {str(error)[:300]}") from None


def _without_unknown_fields(given: object, read: T) -> T:
    """Return `read`, but refuse a field that is misspelt, or that only a later gpud knows."""
    if is_dataclass(read) and isinstance(given, dict):
        known = [field.name for field in fields(read)]
        for name, value in given.items():
            if name not in known:
                raise ValueError(f"there is no field {name[:40]!r}, only {', '.join(known)}")
            _without_unknown_fields(value, getattr(read, name))
    elif isinstance(read, dict) and isinstance(given, dict):
        for name in given.keys() - read.keys():
            raise ValueError(f"there is no field {name[:40]!r}")
    return read


Route = Callable[[Call], Awaitable[Any]]
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class RequestHandler:
    """This serves one call at a time for each user, so that a flood delays only its sender."""

    def __init__(self, services: Services, settings: Settings, *, serve_all: bool) -> None:
        self._services = services
        self._settings = settings
        self._serve_all = serve_all
        self._locks: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._unread: defaultdict[int, UnreadAnswers] = defaultdict(UnreadAnswers)

    def handler(self, route: Route, *, waits: bool = False) -> Handler:
        """Return aiohttp's handler for a route.

        A route that `waits` changes nothing, and is called without its user's lock. It returns
        its result, or another route that makes the result under the lock.
        """

        async def handle(request: web.Request) -> web.StreamResponse:
            if (connection := request.get_extra_info("socket")) is None:
                return web.Response(status=400)
            peer, user = Peer.of(connection), None
            try:
                answer, user = await self._serve(request, peer, route, waits=waits)
                status = 200
            except GpudError as error:
                answer = Answer.of({"error": {"code": error.code, "message": str(error)}})
                status = _STATUS.get(type(error), 409)
            response = web.StreamResponse(status=status, headers=self._headers(user))
            await self._unread[peer.uid].send(answer, request, response)
            return response

        return handle

    def _headers(self, user: User | None) -> dict[str, str]:
        flags = {
            "Gpud-Simulated": self._services.status.is_simulated(),
            "Gpud-Cut-Off": self._services.status.is_cut_off(),
            "Gpud-Config-Rejected": self._settings.error is not None,
            "Gpud-Notices": user and self._services.notices.unread(user),
        }
        return {name: "true" for name, value in flags.items() if value}

    async def _serve(
        self, request: web.Request, peer: Peer, route: Route, *, waits: bool
    ) -> tuple[Answer, User]:
        """Answer a request. Large bodies and answers are handled under the user's lock."""
        length = (request.content_length or LARGEST_REQUEST) if request.body_exists else 0
        if length > LARGEST_REQUEST:
            raise _too_large()
        small = await _read(request) if length <= _SMALL_REQUEST else None

        async def identify() -> Call:
            data = await _read(request) if small is None and not waits else small or b""
            group = self._settings.current.server.admin_group
            user = await asyncio.to_thread(user_of, peer.uid, group, serve_all=self._serve_all)
            return Call(user, peer.pid, request.match_info, request.query, data)

        async def answer(call: Call, result: Any) -> tuple[Answer, User]:
            made = Answer.of(await result(call) if callable(result) else result)
            await self._unread[peer.uid].make_room(made)
            return made, call.user

        async def identify_and_answer() -> tuple[Answer, User]:
            return await answer(await identify(), route)

        if not waits:
            return await self._with_lock(peer.uid, identify_and_answer)
        call = await self._with_lock(peer.uid, identify)
        return await self._with_lock(peer.uid, partial(answer, call, await route(call)))

    async def _with_lock(self, uid: int, work: Callable[[], Awaitable[T]]) -> T:
        await self._locks[uid].acquire()
        # A caller who hangs up cancels the handler, and that must not cut a change in half.
        return await run_to_completion(work(), self._locks[uid].release)


async def _read(request: web.Request) -> bytes:
    """Read the body. aiohttp's own `read` would keep it for as long as the connection lasts."""
    data = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT):
            async for piece in request.content.iter_any():
                data += piece
                if len(data) > LARGEST_REQUEST:
                    raise _too_large()
    except TimeoutError:
        raise BadInput("the request did not arrive in time") from None
    return bytes(data)


def _too_large() -> OverLimit:
    return OverLimit(
        f"the command and environment take more than {format_size(LARGEST_REQUEST)}, "
        "which is the limit: pass long lists in a file"
    )
