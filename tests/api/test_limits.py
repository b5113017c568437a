import contextlib
import gzip
import json
import random
import select
import socket
from pathlib import Path

import psutil
import pytest

from gpud.model.errors import OverLimit
from gpud.model.formats.quantities import MIB
from gpud.model.sweep import Spread
from tests.harness.mounts import with_own_mounts
from tests.harness.waiting import TIMEOUT, until


def connect(box, data=b""):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(TIMEOUT)
    connection.connect(str(box.socket))
    connection.sendall(data)
    return connection


def request(method, path, body=b""):
    return f"{method} {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def read_status(connection):
    return int(connection.recv(4096).split()[1])


def status_of(box, data):
    with connect(box, data) as connection:
        return read_status(connection)


def test_an_oversized_request_is_refused_before_it_is_read(daemon):
    assert (
        status_of(daemon, b"POST /v1/jobs HTTP/1.0\r\nContent-Length: 99999999999\r\n\r\n") == 429
    )
    with pytest.raises(OverLimit, match="more than 4M"):
        daemon.client.submit(["true"], env={"HUGE": "x" * 2**22})
    many_files = [f"data/{n:060}.png" for n in range(20_000)]
    job = daemon.client.submit(["sh", "-c", "echo $#", "sh", *many_files], env=daemon.env)["id"]
    assert daemon.output(job) == "20000\n"


def test_malformed_requests_are_refused_and_change_nothing(daemon):
    good = {"key": "12345678", "kind": "job", "request": {}, "command": ["true"]}
    good["context"] = {"cwd": "/", "env": daemon.env, "umask": 0}
    bodies = [b"", b"[" * 100_000, b"\xff", b"null", b"9" * 5000] + [
        json.dumps(good | change).encode()
        for change in (
            *(
                {"command": []},
                {"command": ["a\0"]},
                {"kind": "x"},
                {"key": "../x"},
                {"context": None},
            ),
            *(
                {"request": {"gpus": 10**30}},
                {"request": {"time_limit": float("inf")}},
                {"request": {"gpu": 2}},
                {"reservation": 10**30},
            ),
        )
    ]
    assert {status_of(daemon, request("POST", "/v1/jobs", body)) for body in bodies} == {400}
    assert status_of(daemon, request("POST", "/v1/cancel", b'{"ids": [1e30]}')) == 400
    assert status_of(daemon, request("POST", "/v1/cancel", b"{}")) == 400
    assert status_of(daemon, request("GET", "/v1/jobs/1/wait?timeout=nan")) == 400
    assert status_of(daemon, request("GET", "/v1/jobs/" + "9" * 30)) == 404
    assert daemon.client.queue(states=["all"]) == []
    assert status_of(daemon, request("POST", "/v1/jobs", json.dumps(good).encode())) == 200


def test_waiting_jobs_are_limited(box):
    box.configure(limits={"waiting_jobs": 2})
    box.start().hold("a", gpus=2)
    waiting = [box.submit(), box.submit()]
    assert (
        "2 jobs waiting, and 1 more would be over the limit"
        in box.gpud("submit", "true", status=1).stderr
    )
    box.client.cancel(waiting[:1])
    assert box.submit() == 4


def test_the_commands_of_unfinished_jobs_are_limited_together(daemon):
    daemon.hold("a", gpus=2)

    def submit_3_mib():
        return daemon.client.submit(["true", "x" * 3 * 2**20], env=daemon.env)["id"]

    waiting = [submit_3_mib() for _ in range(21)]
    with pytest.raises(OverLimit, match="over the limit of 64M"):
        submit_3_mib()
    daemon.client.cancel(waiting[:1])
    assert submit_3_mib() == waiting[-1] + 1


def test_stalled_connections_use_up_only_their_own_users_limit(box, people):
    box.configure(limits={"connections": 5})
    box.start()
    with contextlib.ExitStack() as stalled:
        for _ in range(5):
            stalled.enter_context(connect(box, request("POST", "/v1/jobs", b"{}")[:-1]))
        with pytest.raises(OverLimit, match="5 connections"):
            box.client.status()
        box.gpud("run", "true", user=people.a)
    until(lambda: box.gpud("status", status=None).returncode == 0)


@pytest.mark.slow
def test_another_user_is_served_in_the_middle_of_a_flood(box, people, public_gpud):
    box.configure(limits={"connections": 1000})
    # With no card to wait for, the daemon spends no time on estimating each job's start.
    box.start().client.drain()
    once = "import gpud.client as c; input('\\n'); print(c.Client().submit(['true'])['id'])"
    other = box.spawn(
        public_gpud.with_name("python"), "-c", once, user=people.a, stdin=-1, stdout=-1
    )
    other.stdout.readline()
    with contextlib.ExitStack() as stack:
        flood = []
        for number in range(600):
            body = {
                "key": f"flood-{number:03}",
                "kind": "reservation",
                "request": {"time_limit": 9},
            }
            data = request("POST", "/v1/jobs", json.dumps(body).encode())
            flood.append(stack.enter_context(connect(box, data)))
        assert int(other.communicate(b"\n", timeout=TIMEOUT)[0]) < 300
        # The flooding user's next request would wait behind all of these, and might time out.
        assert {read_status(connection) for connection in flood} == {200}
    assert len(box.client.queue()) == 601


def test_callers_that_hang_up_leave_whole_jobs_or_none(daemon):
    daemon.hold("a", gpus=2)
    for number in range(50):
        body = {"key": f"hasty-{number:03}", "kind": "reservation", "request": {"time_limit": 9}}
        connect(daemon, request("POST", "/v1/jobs", json.dumps(body).encode())).close()
    daemon.submit()
    before = daemon.client.queue()
    daemon.kill()
    assert daemon.start().client.queue() == before


def peak_memory(box):
    with open(f"/proc/{box.process.pid}/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0]) * 1024


def unread(box, stack, data, number):
    """Send a request on many connections, and read none of the answers."""
    connections = [stack.enter_context(connect(box, data)) for _ in range(number)]
    for connection in connections:
        assert select.select([connection], [], [], 120)[0]
    return connections


def test_listings_that_are_never_read_do_not_fill_the_daemons_memory(daemon):
    daemon.client.drain()
    daemon.submit(f": {'x' * 30_000}", sweep=Spread(tuple(range(1000))))
    with contextlib.ExitStack() as stack:
        first, *_ = unread(daemon, stack, request("GET", "/v1/jobs"), 16)
        assert peak_memory(daemon) < 400 * MIB
        answer = first.makefile("rb").read().partition(b"\r\n\r\n")[2]
        assert len(json.loads(answer)) == 1000, "a slow reader loses nothing"


@pytest.mark.slow
def test_nor_do_answers_that_cannot_be_compressed_or_jobs_that_have_ended(daemon):
    daemon.client.drain()
    noise = random.Random(1).randbytes(3 * MIB // 2).hex()
    # Only the newest jobs fit in an answer, and noise is slow to send, so the older ones have none.
    for word in ["x" * len(noise)] * 105 + [noise] * 25:
        job = daemon.client.submit(["true", word], env=daemon.env)["id"]
        daemon.client.cancel([job])
    with contextlib.ExitStack() as stack:
        unread(daemon, stack, request("GET", "/v1/jobs?state=all"), 3)
        unread(daemon, stack, request("GET", f"/v1/jobs/{job}/wait"), 30)
        assert daemon.client.queue(states=["all"])[-1]["id"] == job
    with pytest.raises(OverLimit, match="name fewer jobs"):
        daemon.client.queue(states="all", ids=range(1, job + 1))
    with pytest.raises(OverLimit, match="name fewer jobs"):
        daemon.client.cancel(range(1, job + 1))
    assert peak_memory(daemon) < 400 * MIB


def test_nor_do_large_requests_that_never_end(daemon):
    nearly = request("POST", "/v1/jobs", bytes(4 * MIB))[:-1]
    with contextlib.ExitStack() as stack:
        left = {stack.enter_context(connect(daemon)): memoryview(nearly) for _ in range(120)}
        while ready := select.select([], [it for it in left if left[it]], [], 1)[1]:
            for connection in ready:
                left[connection] = left[connection][connection.send(left[connection][:65536]) :]
        assert peak_memory(daemon) < 400 * MIB


def test_one_users_environments_leave_room_on_the_disk_for_the_others(box, people):
    box.state.mkdir()
    with_own_mounts(box, f"mount -t tmpfs -o size=200m,mode=700 small {box.state}")
    box.client.drain()
    accepted = []

    def submit_4_mb():
        accepted.append(box.client.submit(["true"], env={"HUGE": "x" * 4_000_000})["id"])

    with pytest.raises(OverLimit, match="which is the limit for one user"):
        [submit_4_mb() for _ in range(48)]
    box.gpud("submit", "true", user=people.a)
    state = Path(f"/proc/{box.process.pid}/root{box.state}")
    assert psutil.disk_usage(str(state)).free > 100 * MIB
    box.client.cancel(accepted[:1])
    until(lambda: len(list(state.glob("spool/*"))) == len(accepted))
    submit_4_mb()


def test_a_compressed_request_is_not_inflated(daemon):
    body = gzip.compress(b'{"ids": [1]}')
    head = f"POST /v1/cancel HTTP/1.0\r\nContent-Encoding: gzip\r\nContent-Length: {len(body)}"
    assert status_of(daemon, f"{head}\r\n\r\n".encode() + body) == 400
