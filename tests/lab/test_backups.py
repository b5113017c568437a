"""The manual's steps for a lab's PostgreSQL work as they are written."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.harness.waiting import until

MANUAL = (Path(__file__).parents[2] / "docs/backup.md").read_text()


def run_manuals(program, lab, **streams):
    """Run the manual's line for this program on the test's server, and say whether it worked."""
    flags = re.search(rf"sudo -u postgres {program} (.*) gpud [<>]", MANUAL)[1].split()
    command = [shutil.which(program), *flags, lab.postgres.url(lab.database)]
    return subprocess.run(command, **streams).returncode == 0


def test_a_lab_that_has_lost_its_database_and_a_box_is_brought_back(lab):
    office, colo = lab.start("office", "colo")
    done = colo.finished(colo.submit("exit 3"))["id"]
    office.client.drain()
    waiting = office.submit("echo ran >> starts")
    office.gpud("backup", "b")
    with (dump := office.work / "lab.dump").open("wb") as file:
        assert run_manuals("pg_dump", lab, stdout=file)
    office.client.undrain()
    office.finished(waiting)
    last = office.finished(office.submit())["id"]

    office.stop(), colo.stop()
    lab.postgres.sql("postgres", f"DROP DATABASE {lab.database} WITH (FORCE)")
    lab.postgres.sql("postgres", f"CREATE DATABASE {lab.database}")
    with dump.open("rb") as file:
        assert run_manuals("pg_restore", lab, stdin=file)
    office.state = office.folder / "new-disk"
    office.gpud("restore", "b", "--state-dir", office.state)
    until(office.start().is_connected)
    assert (office.show(done)["exit_code"], office.state_of(waiting)) == (3, "held")
    assert office.submit() > last
    assert (office.work / "starts").read_text() == "ran\n"
