import contextlib
import os
import re
import sqlite3
import sys
from pathlib import Path

import psutil
import pytest

from gpud.model.formats.quantities import GIB, MIB
from gpud.model.options import Options
from tests.harness.box import gated
from tests.harness.driver import GPU_IS_LOST, geforce
from tests.harness.needs import need, need_program, need_root
from tests.harness.waiting import read_line, until

# The workers share the parent's 200M. One of them uses a second of CPU time, and then rests.
TRAINING = """
import os, time
data = b"x" * 200 * 2**20
for worker in range(3):
    if os.fork() == 0:
        while worker == 0 and time.process_time() < 1:
            pass
        time.sleep(600)
open("main.pid", "w").write(f"{os.getpid()}\\n")
time.sleep(600)
"""


def shown(box, job, **how):
    return box.gpud("show", str(job), **how).stdout


def history(box, job):
    return box.show(job)["measured"]["history"] or {"utilization": [], "seconds": 0}


def test_all_processes_count_shared_pages_once_also_after_the_supervisor_died(daemon):
    (daemon.work / "train.py").write_text(TRAINING)
    job = daemon.submit(f"exec {sys.executable} train.py", gpus=0)
    pid = int(read_line(daemon.work / "main.pid"))

    def all_are_seen():
        found = daemon.show(job)["processes"] or {"count": 0}
        if found["count"] != 4 or found["cpu_seconds"] < 1:
            return False
        return found["main_pid"] == pid and 200 * MIB < (found["memory"] or 0) < 300 * MIB

    until(lambda: (daemon.show(job)["processes"] or {}).get("cpu_cores"))
    until(all_are_seen)
    until(lambda: (daemon.show(job)["processes"] or {}).get("cpu_cores") == 0)
    daemon.kill()
    daemon.start()
    until(all_are_seen)
    psutil.Process(pid).parent().kill()
    until(lambda: daemon.show(job)["reason_code"] == "supervisor_died")
    until(all_are_seen)
    until(lambda: f"main pid {pid}, and 3 more" in shown(daemon, job))
    daemon.client.cancel([job])
    daemon.finished(job)
    assert daemon.show(job)["processes"] is None
    daemon.stop()
    daemon.start()
    text = shown(daemon, job)
    assert re.search(r"CPU +[0-9.]+ cores busy on average\n +RAM +2\d\dM of host memory at", text)
    assert "main pid" not in text


def test_idle_now_is_told_from_idle_in_total_and_from_a_card_that_cannot_be_read(box, plug_in):
    driver = plug_in(geforce())
    job = box.start().hold("a")
    until(lambda: re.search(r"idle +\w+ in total; idle now, for the last", shown(box, job)))
    driver.set_card(0, utilization=90)
    until(lambda: "in total; not idle now" in shown(box, job))
    driver.set_card(0, error=GPU_IS_LOST)
    until(lambda: "in total; not known now" in shown(box, job))
    until(lambda: history(box, job)["utilization"][-2:] == [None, None])
    box.let_go("a")
    box.finished(job)
    assert re.search(r"idle +\w+ in total\n", shown(box, job))


def test_the_plot_covers_a_restart_and_a_retry_and_outlasts_the_job_and_a_crash(daemon):
    line = f"if [ -e a.go ]; then {gated('b')}; else {gated('a', 'exit 1')}; fi"
    job = daemon.submit(line, options=Options(retries=1), shared=True, gpu_mem=10 * GIB)
    until(lambda: history(daemon, job)["seconds"] > 1)
    daemon.stop()
    slow = daemon.spawn("sleep", "2")  # The daemon must be down for longer than a point lasts.
    slow.wait()
    daemon.start()
    daemon.let_go("a")
    daemon.pid_of("b")
    until(lambda: history(daemon, job)["restarts"] and history(daemon, job)["utilization"][-1])
    daemon.let_go("b")
    daemon.finished(job)
    whole = history(daemon, job)
    until(lambda: saved_length(daemon) == pytest.approx(whole["seconds"], abs=0.001))
    daemon.kill()
    assert history(daemon.start(), job) == whole
    assert None in whole["utilization"]

    text = shown(daemon, job)
    assert "peak memory 7G of the share's 10G (70%)" in text
    plot = text[text.index("  GPU use") : text.index("  log grew")]
    assert re.search(r"GPU memory .*▆ +▆.* 0 to 10G\n.*\n +\^ +restarted\n +In a gap", plot)
    assert max(map(len, plot.splitlines())) <= 80
    for plain in ({"LC_ALL": "C"}, {"LANG": "POSIX"}, {"PYTHONIOENCODING": "latin-1"}):
        assert re.search(r"GPU memory [.* ]+ 0 to 10G", shown(daemon, job, env=plain))
    assert "history" not in str(daemon.client.queue(states=["all"]))


def saved_length(box):
    with contextlib.closing(sqlite3.connect(box.state / "gpud.db")) as db:
        return db.execute("SELECT record ->> 'length' FROM histories").fetchone()[0]


def test_the_peak_is_set_against_a_slice(box):
    box.cards = "A100:3g.20gb+3g.20gb"
    job = box.start().hold("a", mig="3g.20gb")
    until(lambda: re.search(r"of the slice's [0-9.]+G \(70%\)", shown(box, job)))


def test_another_box_has_the_plot_and_the_last_reading_of_the_processes(lab):
    office, attic = lab.start("office", "attic")
    job = office.hold("a")
    until(lambda: history(office, job)["seconds"] > 1)
    pid = office.pid_of("a")
    assert re.search(f"ssh office gpud show {job}|main pid", shown(attic, job))
    office.stop()  # A daemon saves its readings each minute, and when it stops.
    office.start()
    until(lambda: f"main pid {pid} on office" in shown(attic, job))
    assert history(attic, job)["seconds"] > 1
    office.let_go("a")
    office.finished(job)
    until(lambda: history(attic, job) == history(office, job))
    assert re.search(r"GPU memory .*▆.* 0 to 24G", shown(attic, job))


def test_the_log_is_looked_at_as_its_owner_even_by_root(people, box):
    box.start()
    job = int(box.gpud("submit", "sh", "-c", gated("a"), user=people.a).stdout)
    box.pid_of("a")
    log = Path(box.show(job)["log"])
    assert "the log is empty" in shown(box, job, user=people.a)
    log.write_text("epoch 1\n")
    os.utime(log, (0, log.stat().st_mtime - 3 * 86400))
    for reader in (people.a, None):
        assert "log grew   3d ago" in shown(box, job, user=reader)
    assert not re.search("log grew|main pid", shown(box, job, user=people.b))

    (secret := box.state / "for-root-only").write_text("text")
    log.unlink()
    log.symlink_to(secret)
    assert "log grew" not in shown(box, job)


def test_a_disk_that_does_not_answer_delays_show_only_briefly(daemon):
    need_root()
    need(os.path.exists("/dev/fuse"), "needs /dev/fuse")
    job = daemon.finished(daemon.submit("echo ran"))
    options = "fd=9,rootmode=40000,user_id=0,group_id=0"
    mount = f"exec 9<> /dev/fuse && mount -i -t fuse -o {options} dead {Path(job['log']).parent}"
    unshare = need_program("unshare"), "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"
    daemon.command = (*unshare, *daemon.command)
    assert "the disk with the log did not answer" in shown(daemon, job["id"])
