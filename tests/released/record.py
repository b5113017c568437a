"""Record a state folder, a lab's database and what gpud says of them, for every later gpud.

python -m tests.released.record    # as root, at the release of a new schema or file format
"""

import gzip
import json
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from gpud.model.formats.quantities import DAY, GIB
from gpud.model.options import Options, Preemption
from gpud.model.request import Request
from gpud.model.sweep import Spread
from gpud.store.migrate import schemas
from tests.harness.box import Box, gated
from tests.harness.lab import ANYWHERE, Lab
from tests.harness.loans import SHARE
from tests.harness.postgres import Postgres
from tests.harness.waiting import until

TEN_YEARS = '"3650d"'


def configure(box):
    box.cards = "2xRTX3090,1xA100-80"
    box.configure(
        cluster={"host": '"box"'},
        mig={"on_demand": "[2]"},
        jobs={"keep_for": TEN_YEARS},
        bookings={"horizon": TEN_YEARS},
    )
    return box


def live_a_little(box):
    """Returns the jobs that are to be found as they are, and when one more began."""

    def submit(line, options=None, sweep=None, reservation=None, **request):
        where = {
            "cwd": "/",
            "env": {"PATH": "/usr/bin:/bin", "WORD": "caf\udce9"},
            "output": "/dev/null",
        }
        how = {"options": options, "sweep": sweep, "reservation": reservation}
        return box.client.submit(["sh", "-c", line], Request(**request), **where, **how)["id"]

    reservation = box.reserve(cards=(0,))
    for job in (
        submit("sleep 0.5 # caf\udce9", reservation=reservation),
        submit("exit 3", Options(retries=1, priority=2), cpus=1, mem=GIB),
        submit("sleep 0.5", mig="1g.10gb"),
        submit("kill -9 $$", shared=True, gpu_mem=8 * GIB, model="3090"),
        submit("sleep 9", Options(preemption=Preemption("USR1", 5)), time_limit=1),
    ):
        box.finished(job)
    box.finished(box.client.rerun(3, env={"PATH": "/usr/bin:/bin"}, time_limit="1h"))
    saving = Options(after_any=3, start=time.time(), signal="USR1", grace=5, warn=9, requeue=True)
    box.finished(submit('[ "$GPUD_RESTARTS" = 1 ] || sleep 99', saving, time_limit=10))
    box.client.release(reservation)
    lender = submit(gated(box.work / "lender"), Options(pausable=True), cards=(0,))
    box.pid_of("lender")
    box.finished(submit("sleep 0.5", cards=(0,), **SHARE))
    box.let_go("lender")
    box.finished(lender)
    box.client.drain(note="fan")
    first = submit(
        'test "$WORD" = "$(printf "caf\\351")" # {lr}',
        sweep=Spread((0, 1), {"lr": ("0.1",)}),
        time_limit=60,
    )
    box.client.hold([first])
    box.client.cancel([first + 1])
    submit("true", Options(after=((first, first),)), time_limit=60)
    box.client.undrain([0, 2])
    last = box.client.reserve(
        Request(model="3090", time_limit=3600), start=time.time() + 3640 * DAY
    )["id"]
    until_then = time.time()
    submit(f"until [ -e {box.work}/go ]; do sleep 0.02; done; exit 7", gpus=0)
    return range(1, last + 1), until_then


def record_a_box(folder):
    with tempfile.TemporaryDirectory() as scratch, closing(configure(Box(Path(scratch)))) as box:
        began, (ids, ended) = time.time(), live_a_little(box.start())
        period = began, ended
        until(lambda: any((it / "leader").is_symlink() for it in box.state.glob("attempts/*")))
        said = {
            "jobs": [box.show(job) for job in ids],
            "fairshare": box.client.fairshare(),
            "period": period,
            "report": box.client.report(*period),
            "status": box.client.status(),
        }
        box.stop()
        (box.work / "go").touch()
        until(lambda: not box.processes())
        with closing(sqlite3.connect(box.state / "gpud.db")) as database:
            database.execute("VACUUM")
        shutil.make_archive(folder / "state", "gztar", box.state)
    (folder / "said.json").write_text(json.dumps(said, indent=1) + "\n")


def record_a_lab(folder):
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Postgres("fsync=off")) as postgres,
        closing(Lab(Box(Path(scratch)), postgres.start())) as lab,
    ):
        office, colo = lab.start("office", "colo", cards="1xA100:3g.20gb,1xRTX3090", accepts=True)
        where = {"cwd": "/", "env": {"PATH": "/usr/bin:/bin"}, "output": "/dev/null"}
        long, lends = ["sleep", "600"], Options(pausable=True)
        lender = office.client.submit(long, Request(cards=(1,)), options=lends, **where)["id"]
        office.started(office.client.submit(long, Request(cards=(1,), **SHARE), **where)["id"])
        assert office.state_of(lender) == "paused"
        for command in (["false"], ["sleep", "600"], ["true"]):
            last = office.client.submit(command, Request(mig="3g.20gb"), **where)["id"]
        office.client.submit(["true"], Request(gpus=0), options=ANYWHERE, **where)
        until(lambda: colo.state_of(last - 1) == "running" and colo.other("office")["running"])
        office.stop()
        until(lambda: not colo.other("office")["in_contact"])
        said = {"jobs": colo.client.queue(states=["all"]), "cards": colo.other("office")["cards"]}
        colo.stop()
        (folder / "lab.sql.gz").write_bytes(gzip.compress(postgres.dump(lab.database).encode()))
    (folder / "lab.json").write_text(json.dumps(said, indent=1) + "\n")


if __name__ == "__main__":
    (release := Path(__file__).with_name(schemas()[-1])).mkdir(exist_ok=True)
    record_a_box(release)
    record_a_lab(release)
