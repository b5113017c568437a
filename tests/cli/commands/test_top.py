import io
import re

import pexpect
import pytest
from rich.cells import cell_len
from rich.console import Console

from gpud.cli.output.top_frame import Frame
from tests.harness.box import gated
from tests.harness.waiting import until


@pytest.fixture
def busy(box):
    box.cards = "1xRTX3090,7xA100:1g.5gb+1g.5gb+2g.10gb+3g.20gb"
    box.start().gpud("submit", "--name", "[red]宽\x1b[2J", "sh", "-c", gated("a"))
    box.gpud("submit", "--array", "0-499", "--name", "sweep", "true")
    for priority in range(25):
        box.submit(cpus=1, mem=(1 + priority) << 20)
    until(lambda: any(box.client.overview()["cards"][0]["history"]))
    return box


@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 60), (40, 10)])
def test_a_frame_fits_its_terminal(busy, width, height):
    screen = Console(file=io.StringIO(), width=width, height=height)
    screen.print(Frame(busy.client.overview()))
    lines = screen.file.getvalue().splitlines()
    assert len(lines) <= height
    assert max(map(cell_len, lines)) <= width
    assert "q quits" in lines[-1]
    assert ("3g.20gb" in "".join(lines)) == (height == 60)


def test_one_frame_has_owners_history_and_estimates_and_takes_no_name_for_markup(busy):
    frame = busy.gpud("top", env={"COLUMNS": "160"}).stdout
    assert "[red]宽\\x1b[2J" in frame
    assert re.search(r"% +[▁-█]*[▆-█] [█░]{6} ", frame)
    (sweep,) = (line for line in frame.splitlines() if "sweep" in line)
    assert sweep.startswith("2 +499 like it ")
    assert "~" in sweep


def test_the_first_line_has_every_trouble_and_names_nearly_full_disks(daemon):
    def disks(*mounts):
        return {"disks": [{"mount": mount, "nearly_full": mount != "/roomy"} for mount in mounts]}

    def first_line(box):
        screen = Console(file=io.StringIO(), width=160)
        screen.print(Frame(box))
        return screen.file.getvalue().splitlines()[0]

    box = daemon.client.overview()
    assert "full" not in first_line(box | disks("/roomy"))
    other = box | disks("/data") | {"host": "colo"}
    box |= disks("/roomy", "/home\x1b") | {"other_hosts": [other]}
    assert first_line(box | {"records_warning": "restored", "config_rejected": True}).startswith(
        "a warning about the records; disk nearly full: /home\\x1b, colo:/data; on the last good "
    )


def test_it_draws_with_plain_characters_where_the_terminal_has_no_others(daemon):
    assert "...." in daemon.gpud("top", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_it_follows_the_box_outlives_a_restart_and_gives_the_terminal_back(daemon):
    arguments = [*daemon.command[1:], "top", "--interval", "0.2s"]
    top = pexpect.spawn(
        daemon.command[0], arguments, env=daemon.env | {"TERM": "xterm"}, timeout=30
    )
    top.expect("2 of 2 simulated cards free")
    daemon.hold("a")
    top.expect("1 of 2 simulated cards free")
    daemon.stop()
    top.expect("the daemon is not answering")
    daemon.start().let_go("a")
    top.expect("2 of 2 simulated cards free")
    top.send("q")
    top.expect_exact("\x1b[?1049l")
    top.expect(pexpect.EOF)
    assert top.getecho()
    top.close()
    assert top.exitstatus == 0
