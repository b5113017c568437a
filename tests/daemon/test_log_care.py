"""Long logs are cut, old ones are deleted, and a nearly full disk is reported."""

import json
import os
import subprocess
from functools import partial
from pathlib import Path

from tests.harness.box import gated
from tests.harness.mounts import with_own_mounts
from tests.harness.needs import need
from tests.harness.waiting import TIMEOUT, until

MIB = 2**20


def test_a_script_gets_the_default_memory_and_both_its_files_are_cut_while_followed(box):
    box.configure(jobs={"max_log": '"1M"'}, limits={"default_mem": '"100M"'})
    box.start()
    script = f"seq 400000; seq 400000 >&2; {gated('a', 'echo last; echo oops >&2')}"
    (box.work / "job.sh").write_text(f"#!/bin/sh\n#SBATCH -G 2 -o out -e err\n{script}\n")
    assert "the admin's default of 200M" in box.gpud("submit", "job.sh").stderr
    box.pid_of("a")
    until(lambda: all((box.work / name).stat().st_blocks * 512 < MIB for name in ("out", "err")))
    follow = box.spawn(*box.command, "logs", "-f", "-n", "1", "1", stdout=subprocess.PIPE)
    assert [follow.stdout.readline() for _ in range(2)] == [b"400000\n"] * 2
    box.let_go("a")
    assert sorted(follow.communicate(timeout=TIMEOUT)[0].split()) == [b"last", b"oops"]
    assert follow.returncode == 0
    assert box.gpud("logs", "1").stdout.startswith("gpud: the first ")
    until(lambda: box.logged().count("so gpud keeps only its end") == 1)


def test_old_logs_are_deleted_but_not_those_of_unfinished_jobs_or_named_ones(box):
    box.start()
    done, running = box.submit("echo done"), box.hold("a")
    named = box.client.submit(["true"], cwd=box.work, env=box.env, output=box.work / "3.log")
    box.pid_of("a")
    logs = [Path(job["log"]) for job in (box.show(running), *map(box.finished, (named, done)))]
    for log in logs:
        os.utime(log, (0, 0))
    box.stop()
    box.configure(jobs={"keep_logs_for": '"1s"', "keep_for": '"1h"'})
    finished = logs[-1].stat().st_ctime
    until(lambda: box.config.touch() or box.config.stat().st_mtime > finished + 1)
    box.start()
    until(lambda: not logs[-1].exists())
    assert logs[0].exists()
    assert logs[1].exists()


def test_a_nearly_full_disk_names_the_growing_log_even_beside_a_disk_that_never_answers(box):
    need(os.path.exists("/dev/fuse"), "needs /dev/fuse")
    for name in ("disk", "dead"):
        (box.folder / name).mkdir()
    disk, dead = box.folder / "disk", box.folder / "dead"
    box.cards = "3xRTX3090"
    box.configure(jobs={"max_log": '"1G"'})
    fuse = f"mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 dead {dead}"
    fill = f"mount -t tmpfs -o size=64m logs {disk} && fallocate -l 61M {disk}/filler"
    with_own_mounts(box, f"{fill} && exec 9<> /dev/fuse && {fuse}")
    # The second job lengthens its log without using space, so that the disk never fills.
    growing = f"while :; do truncate -s +64K {disk}/2; sleep 0.1; done"
    for line, log in (("sleep 999", disk / "1"), (growing, disk / "2"), ("true", dead / "3")):
        box.client.submit(["sh", "-c", line], cwd=box.work, env=box.env, output=log)

    [growth] = until(
        lambda: box.series("gpud_job_log_growth_bytes_per_second", mountpoint=str(disk))
    )
    assert growth.labels["job_id"] == "2"
    assert box.metric("gpud_disk_nearly_full", mountpoint=str(disk)) == 1
    warning = f"The disk at {disk} is nearly full: 3M of 64M is free. The log of root's job 2 grows"
    until(lambda: warning in " ".join(box.gpud("status").stdout.split()))

    def doctors_details():
        findings = json.loads(box.gpud("doctor", "--json", status=None).stdout)
        return " ".join(finding["detail"] for finding in findings)

    until(lambda: warning in doctors_details())
    box.client.cancel([1, 2, 3])
    box.finished(2)
    os.unlink(f"/proc/{box.process.pid}/root{disk}/filler")
    until(lambda: not any(each["nearly_full"] for each in box.client.status()["disks"]))


def test_a_users_log_is_cut_with_that_users_rights_alone(box, people):
    user = people.a
    box.configure(jobs={"max_log": '"1M"'})
    box.start()
    (roots := box.folder / "roots").write_bytes(whole := b"x" * 2 * MIB)
    # One job makes its log's path lead to a file of root's. The other is started after that.
    swap = f'ln -sf {roots} "$(readlink /proc/$$/fd/1)"; sleep 999'
    logs = []
    for line, is_ready in ((swap, Path.is_symlink), ("seq 400000; sleep 999", Path.exists)):
        job = int(box.gpud("submit", "sh", "-c", line, user=user).stdout)
        logs.append(Path(box.show(job)["log"]))
        until(partial(is_ready, logs[-1]))
    until(lambda: "The log of job 2 is over" in box.logged())
    assert logs[1].stat().st_blocks * 512 < MIB
    assert roots.read_bytes() == whole
