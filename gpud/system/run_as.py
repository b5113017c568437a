"""The daemon runs small programs as a user, because root opens nothing of a user's."""

import asyncio
import contextlib
import os
import pwd
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_MAX_OUTPUT = 2**20


async def run_as(
    uid: int, command: Sequence[str | bytes], stdin: bytes, env: Mapping[str, str], timeout: float
) -> int:
    """Run a command as a user, and return its exit status.

    Raises TimeoutError, OSError, or KeyError for an unknown uid. The command is started from a
    thread of its own, because its user can stop it even before its exec, and NFS can hang it.
    """

    def talk(process: subprocess.Popen[bytes]) -> int:
        process.communicate(stdin)
        return process.returncode

    return await _run(lambda: _start(uid, command, env, subprocess.DEVNULL), talk, timeout)


async def output_as(
    uid: int, command: Sequence[str], stdin: bytes, env: Mapping[str, str], timeout: float
) -> bytes:
    """Do the same, and return the start of its output. It must read all its input first."""

    def talk(process: subprocess.Popen[bytes]) -> bytes:
        assert process.stdin is not None
        assert process.stdout is not None
        with process:
            process.stdin.write(stdin)
            process.stdin.close()
            output = process.stdout.read(_MAX_OUTPUT)
            process.kill()
        return output

    return await _run(lambda: _start(uid, command, env, subprocess.PIPE), talk, timeout)


async def _run(
    start: Callable[[], subprocess.Popen[bytes]],
    talk: Callable[[subprocess.Popen[bytes]], T],
    timeout: float,
) -> T:
    child: Future[subprocess.Popen[bytes]] = Future()
    status: Future[T] = Future()
    status.set_running_or_notify_cancel()

    def run() -> None:
        try:
            child.set_result(process := start())
            status.set_result(talk(process))
        except Exception as error:
            status.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        async with asyncio.timeout(timeout):
            return await asyncio.wrap_future(status)
    finally:
        child.add_done_callback(lambda started: started.result().kill())


def _start(
    uid: int, command: Sequence[str | bytes], env: Mapping[str, str], stdout: int
) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=env,
        start_new_session=True,
        **_identity(uid),
    )
    # The daemon is spared when memory runs out, and a user's process must not be.
    with contextlib.suppress(OSError), open(f"/proc/{process.pid}/oom_score_adj", "w") as score:
        score.write("0")
    return process


def _identity(uid: int) -> dict[str, Any]:
    if uid == os.geteuid():
        return {}
    account = pwd.getpwuid(uid)
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return {"user": uid, "group": account.pw_gid, "extra_groups": groups}
