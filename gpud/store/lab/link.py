"""This module connects to the lab's database, without ever hanging the daemon."""

import asyncio
import contextlib
import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import unquote

from sqlalchemy import Connection, NullPool, create_engine, event
from sqlalchemy.exc import DBAPIError

from gpud.model.errors import GpudError, StorageError
from gpud.model.formats.text import printable
from gpud.model.planning.lab import NEEDS_EXTRA
from gpud.store.archive import Archive
from gpud.store.lab.revisions import CHANNEL

if TYPE_CHECKING:
    import psycopg

P = ParamSpec("P")
T = TypeVar("T")


def unusable_data_error(error: Exception) -> StorageError:
    """Return a StorageError for bad data in the lab's database.

    Others write to that database, so what is wrong in it must not stop this box's daemon.
    """
    return StorageError(
        f"the lab's database contains unusable data: {printable(repr(error)[:200])}"
    )


class Link:
    """A Link is one connection to the lab's database, with a thread of its own and a timeout."""

    def __init__(self, url: str, timeout: float, *, reconnects: bool = False) -> None:
        """Prepare a link, which connects at its first call.

        `timeout` is for one statement, so that a long transaction is not taken for a dead
        connection. With `reconnects`, a restart of the server between two calls is no error.
        """
        try:
            import psycopg
        except ImportError:
            raise GpudError(NEEDS_EXTRA) from None
        self._driver = psycopg
        self._url = url
        self._timeout = timeout
        self._reconnects = reconnects
        self._thread = ThreadPoolExecutor(1, "lab")
        self._engine = create_engine(
            "postgresql+psycopg://", creator=self._connect, poolclass=NullPool, hide_parameters=True
        )
        event.listen(self._engine, "before_cursor_execute", self._begin_waiting)
        event.listen(self._engine, "after_cursor_execute", self._stop_waiting)
        self._db: Connection | None = None
        self._socket: socket.socket | None = None
        """A duplicate of the connection's socket, which stays valid whatever the thread does."""
        self._waiting_since: float | None = None
        self.announced = 0
        """The last revision of which a NOTIFY has been read."""

    async def call(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Run `work` in a transaction.

        If this raises StorageError, the transaction may or may not have been committed.
        """
        return await self._await(partial(self._run, lambda db: work(db, *args, **options)))

    async def query(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Run `work` with no transaction, which saves two round trips and may take any time."""
        run = partial(self._run, lambda db: work(db, *args, **options), "AUTOCOMMIT")
        return await self._await(run)

    async def read(self, question: Callable[[Archive], T]) -> T:
        """Put a question to the archive. All of its statements see the database at one moment."""

        def ask(db: Connection) -> T:
            return question(Archive(lambda: contextlib.nullcontext(db)))

        return await self._await(partial(self._run, ask, "REPEATABLE READ"))

    @contextlib.contextmanager
    def listening(self, callback: Callable[[], None]) -> Iterator[None]:
        """Call `callback` once when anything arrives: a NOTIFY, or the end of the connection."""
        loop, watched = asyncio.get_running_loop(), None
        with contextlib.suppress(OSError):
            watched = self._socket and self._socket.dup()
        if watched is None:
            yield
            return

        def once() -> None:
            loop.remove_reader(watched)
            callback()

        with watched:
            loop.add_reader(watched, once)
            try:
                yield
            finally:
                loop.remove_reader(watched)

    def abort(self) -> None:
        """Cut the connection, so that whatever waits on it fails. The next call makes a new one."""
        if (connection := self._socket) is not None:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._thread.submit(self._disconnect)
        self.abort()
        self._thread.shutdown(wait=False)

    async def _await(self, run: Callable[[], T]) -> T:
        done = asyncio.wrap_future(self._thread.submit(run))
        try:
            while (left := self._timeout - self._time_waited) > 0:
                if (await asyncio.wait([done], timeout=left))[0]:
                    return done.result()
        finally:
            done.cancel()
        self.abort()
        raise StorageError(f"the lab's database has not answered for {self._timeout:.0f}s")

    @property
    def _time_waited(self) -> float:
        """Return how long the database has been awaited. This box's own work does not count."""
        since = self._waiting_since
        return 0 if since is None else time.monotonic() - since

    def _run(self, work: Callable[[Connection], T], isolation: str = "READ COMMITTED") -> T:
        self._begin_waiting()
        try:
            if self._db is None or (self._reconnects and self._has_died()):
                self._disconnect()
                self._db = self._engine.connect()
            with self._db.execution_options(isolation_level=isolation).begin():
                try:
                    return work(self._db)
                finally:
                    self._begin_waiting()
        except (DBAPIError, self._driver.Error) as error:
            self._disconnect()
            # With no cause attached, as a traceback would show the driver's unfiltered text.
            raise StorageError(f"the lab's database failed: {self._describe(error)}") from None
        except GpudError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            raise unusable_data_error(error) from None
        finally:
            self._stop_waiting()

    def _has_died(self) -> bool:
        assert self._db is not None
        try:
            raw: Any = self._db.connection.driver_connection
            for _ in range(2):  # Read the server's last message, and then the end of the stream.
                raw.pgconn.consume_input()
        except self._driver.Error:
            return True
        return False

    def _connect(self) -> "psycopg.Connection[Any]":
        seconds = min(round(self._timeout), 10)
        raw = self._driver.connect(
            self._url, connect_timeout=seconds, client_encoding="utf8", application_name="gpud"
        )
        self._socket = socket.socket(fileno=os.dup(raw.fileno()))
        raw.add_notify_handler(self._on_notify)
        # A box that is cut off in the middle of a write must not keep the others locked out.
        raw.execute(
            f"SET idle_in_transaction_session_timeout = {self._timeout * 500:.0f};"
            f"SET lock_timeout = {self._timeout * 1000:.0f};"
            f"SET tcp_user_timeout = {seconds * 500};"
            "SET tcp_keepalives_idle = 2; SET tcp_keepalives_interval = 1;"
            # A report makes many small queries, and to start workers for each takes longer.
            "SET max_parallel_workers_per_gather = 0;"
            "SET synchronous_commit = on"
        )
        raw.commit()
        return raw

    def _disconnect(self) -> None:
        db, connection, self._db, self._socket = self._db, self._socket, None, None
        if db is not None:
            db.invalidate()
            db.close()
        if connection is not None:
            connection.close()

    def _on_notify(self, notice: "psycopg.Notify") -> None:
        if notice.channel == CHANNEL and re.fullmatch("[0-9]{1,18}", notice.payload):
            self.announced = int(notice.payload)

    def _begin_waiting(self, *_: object) -> None:
        self._waiting_since = time.monotonic()

    def _stop_waiting(self, *_: object) -> None:
        self._waiting_since = None

    def _describe(self, error: Exception) -> str:
        """Return the driver's error as one line, with passwords hidden."""
        text = " ".join(str(getattr(error, "orig", error)).partition("\n")[0].split())
        users = re.findall("://([^:/@]+):[^/@]*@", self._url)
        for found in re.findall("://[^/@:]*:([^/@]+)@|password=([^&]+)", self._url):
            for secret in filter(None, (*found, *map(unquote, found))):
                # To hide a password that is also the user's name would give it away.
                text = text if secret in users else text.replace(secret, "***")
        if "permission denied for schema" in text:
            text += ": make gpud's role the owner, as `createdb --owner` does"
        return printable(text.removeprefix("connection failed: ")[:300])
