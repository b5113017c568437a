import re
import signal
import sys
from pathlib import Path

from tests.harness.waiting import TIMEOUT, until

README = Path(__file__).parents[1] / "README.md"


def test_the_demo_is_a_busy_lab_that_lends_a_card_takes_real_jobs_and_cleans_up(box):
    (scratch := box.folder / "tmp").mkdir()
    del box.env["GPUD_SOCKET"]
    box.env |= {"XDG_RUNTIME_DIR": str(box.folder), "TMPDIR": str(scratch)}
    demo = box.start_demo()

    # No simulated job has ended yet, and all but the lender's take under a minute.
    until(lambda: any(each.value for each in box.series("gpud_jobs", state="pending")))
    said = box.gpud("submit", "--gpus", "2", "--dry-run", "true").stderr
    assert "It would" in said
    assert not re.search(r"start in about ([0-9]+h|[0-9]{2}m)", said), said

    def have_had_a_card():
        return [s.labels["user"] for s in box.series("gpud_user_gpu_seconds_total") if s.value]

    [loan] = until(lambda: box.series("gpud_loan_end_timestamp_seconds", phase="lent"))
    assert (loan.labels["user"], loan.labels["borrower"]) == ("sim-climate", "sim-student")
    until(lambda: len(have_had_a_card()) == 7)
    assert {s.labels["simulated"] for s in box.series("gpud_gpu_info")} == {"true"}
    job = box.gpud("submit", "--mig", "1g.10gb", "echo", "hello").stdout.strip()
    assert box.gpud("logs", "-f", job).stdout == "hello\n"
    [line] = re.findall(r"(?m)^gpud (.*--mig [^#]*)", README.read_text())
    box.gpud(*line.split())

    demo.send_signal(signal.SIGINT)
    assert demo.wait(TIMEOUT) == 0
    assert box.processes() == []
    assert [*scratch.iterdir(), *box.work.iterdir(), *(box.folder / "gpud").iterdir()] == []


FAILING_DEMO = """
from gpud.cli.main import main
from gpud.daemon.services.submit import Submitter
from gpud.model.errors import StorageError
import gpud.demo

gpud.demo._TRAINING = "sleep 999"
submit = Submitter.submit

async def fail_after_a_start(*arguments):
    await submit(*arguments)
    raise StorageError("the disk is full")

Submitter.submit = fail_after_a_start
main()
"""


def test_a_demo_that_fails_still_ends_its_jobs(box):
    box.env |= {"XDG_RUNTIME_DIR": str(box.folder), "TMPDIR": str(box.folder)}
    command = sys.executable, "-c", FAILING_DEMO, "demo", "--listen", "127.0.0.1:0"
    assert box.spawn(*command).wait(TIMEOUT) == 1
    until(lambda: box.processes() == [])
