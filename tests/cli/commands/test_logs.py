import io
import os
import re
import resource
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpud.cli.commands import logs
from tests.harness.box import gated, next_message


@given(
    st.lists(st.sampled_from([b"a", b"\r", b"\n"]), max_size=30).map(b"".join), st.integers(0, 9)
)
def test_the_tail_is_the_last_lines_whatever_ends_them(data, count):
    lines = data.splitlines(keepends=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logs, "_CHUNK", 3)
        offset = logs.tail_offset(io.BytesIO(data), count)
    assert data[offset:] == b"".join(lines[max(len(lines) - count, 0) :])


def test_the_tail_of_a_huge_progress_bar_needs_little_memory(daemon):
    job = daemon.finished(daemon.submit())
    with open(job["log"], "r+b") as log:
        log.seek(2**31)
        log.write(b"".join(b"step %d\r" % step for step in range(100)))

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28))

    done = daemon.gpud("logs", "1", "-n", "20", text=False, preexec_fn=limit)
    assert re.findall(rb"\d+", done.stdout) == [b"%d" % step for step in range(80, 100)]


def test_following_starts_before_the_job_does_and_exits_as_it_did(daemon):
    daemon.hold("first", gpus=2)
    job = daemon.submit(f"echo one; {gated('a', 'echo two; exit 4')}")
    follower = daemon.spawn(
        *daemon.command, "logs", "-f", str(job), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    assert "queued" in next_message(follower.stderr)
    daemon.let_go("first")
    assert follower.stdout.readline() == b"one\n"
    daemon.kill()
    daemon.start().let_go("a")
    assert (follower.stdout.read(), follower.wait(30)) == (b"two\n", 4)


def test_following_discarded_output_still_exits_as_the_job_did(daemon):
    job = daemon.gpud("submit", "--output", "/dev/null", "sh", "-c", "exit 3").stdout.strip()
    daemon.gpud("logs", "-f", job, status=3)


def test_a_log_is_not_printed_into_itself(daemon):
    job = daemon.finished(daemon.submit("echo once"))
    with open(job["log"], "ab") as log:
        assert daemon.spawn(*daemon.command, "logs", "1", stdout=log).wait(30) == 1
    assert daemon.output(1) == "once\n"


def test_where_there_is_no_log_it_says_why(daemon):
    deleted = daemon.finished(daemon.submit())
    os.unlink(deleted["log"])
    assert "there is no log" in daemon.gpud("logs", "1", status=1).stderr
    os.mkfifo(deleted["log"])
    assert "not a file" in daemon.gpud("logs", "1", status=1).stderr
    assert "only a submitted job" in daemon.gpud("logs", str(daemon.reserve()), status=1).stderr
    assert "no job 99" in daemon.gpud("logs", "99", "-f", status=125).stderr
