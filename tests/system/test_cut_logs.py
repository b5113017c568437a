import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from gpud.cli.commands.logs import tail_offset
from gpud.system import cut_logs, log_worker
from gpud.system.cut_logs import LogReader

MIB = 2**20


def lines(first, end):
    return b"".join(b"%063d\n" % number for number in range(first, end))


@pytest.fixture(params=["the usual disk", "/dev/shm"])
def log(request, tmp_path):
    """/dev/shm can only free a part of a file, and ext4 or XFS can shorten one."""
    folder = "/dev/shm" if request.param == "/dev/shm" else tmp_path
    with tempfile.TemporaryDirectory(dir=folder) as folder:
        yield Path(folder, "1.log")


def test_a_cut_keeps_the_end_and_a_reader_keeps_its_place(log):
    with open(log, "ab", buffering=0) as job, LogReader(os.open(log, os.O_RDONLY)) as follower:
        for first in range(0, 60_000, 20_000):
            job.write(lines(first, first + 19_990))
            assert follower.read() == lines(first, first + 19_990)
            job.write(last := lines(first + 19_990, first + 20_000))
            assert log_worker.check(str(log), MIB)["cut"]
            assert follower.read() == last
            assert MIB / 2 <= log.stat().st_blocks * 512 < MIB
    assert log_worker.check(str(log), MIB).items() >= {"written": 3_840_000, "cut": False}.items()
    with LogReader(os.open(log, os.O_RDONLY)) as late:
        note, _, rest = late.read().split(b"\n", 2)
        assert re.fullmatch(rb"gpud: the first \d+ bytes .* max_log\.", note)
        assert lines(0, 60_000).endswith(rest)
        assert tail_offset(late, 50_000, late.first) == late.first
        late.seek(tail_offset(late, 2, late.first))
        assert late.read() == lines(59_998, 60_000)


def test_nothing_is_lost_or_repeated_while_a_job_writes_during_cuts(log):
    with open(log, "ab") as output:
        job = subprocess.Popen(["seq", "-f", "%063.0f", "0", "299999"], stdout=output)
    read = b""
    with LogReader(os.open(log, os.O_RDONLY)) as follower:
        while job.poll() is None:
            read += follower.read()
            log_worker.check(str(log), MIB)
        read += follower.read()
    # A follower that falls behind skips to the note, and the lines beside that are incomplete.
    for part in re.split(rb"(?m)^.*gpud: the first.*\n.*\n", read):
        numbers = list(map(int, part.split()))
        assert not numbers or numbers == list(range(numbers[0], numbers[-1] + 1))
    assert read.endswith(lines(295_000, 300_000))


def test_a_log_that_cannot_be_cut_is_left_as_it_was(log, monkeypatch):
    monkeypatch.setattr(cut_logs, "_COLLAPSE_RANGE", 1 << 20)
    monkeypatch.setattr(cut_logs, "_PUNCH_HOLE", 1 << 20)
    log.write_bytes(lines(0, 20_000))
    assert log_worker.check(str(log), MIB)["error"] == "Operation not supported"
    assert log.read_bytes() == lines(0, 20_000)


def test_only_old_logs_that_are_not_kept_are_deleted(tmp_path):
    for name in ("1.log", "2.log", "3.log", "notes.log"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 200 if name == "3.log" else 0))
    (tmp_path / "4.log").symlink_to("notes.log")
    os.utime(tmp_path / "4.log", (0, 0), follow_symlinks=False)
    log_worker.prune(str(tmp_path), 100, {2})
    assert sorted(os.listdir(tmp_path)) == ["2.log", "3.log", "4.log", "notes.log"]
