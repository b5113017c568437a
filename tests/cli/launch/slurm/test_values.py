from datetime import datetime

import pytest

from gpud.cli.launch.slurm import values
from gpud.model.errors import BadInput
from gpud.model.formats.quantities import parse_duration

NOW = datetime(2026, 12, 30, 6).timestamp()


@pytest.mark.parametrize(
    ("slurm", "meant"),
    [("90", "90m"), ("5:30", "5m30s"), ("48:00:01", "2d1s"), ("1-12", "36h"), ("1-0:30", "1d30m")],
)
def test_a_time_means_what_it_does_to_slurm(slurm, meant):
    assert parse_duration(values.time(slurm)) == parse_duration(meant)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("now+90", "2026-12-30T06:01:30"),
        ("now+2Hours", "2026-12-30T08:00"),
        ("noon", "2026-12-30T12:00"),
        ("01:00", "2026-12-31T01:00"),
        ("5:30PM", "2026-12-30T17:30"),
        ("tomorrow", "2026-12-31T00:00"),
        ("0102", "2027-01-02T00:00"),
        ("12/31/27-10:00", "2027-12-31T10:00"),
        ("2027-03-01T09:00:05", "2027-03-01T09:00:05"),
        ("now", None),
        ("2020-01-01", None),
    ],
)
def test_a_beginning_means_what_it_does_to_slurm(typed, meant):
    assert values.begin(typed, NOW) == (meant and datetime.fromisoformat(meant).timestamp())


@pytest.mark.parametrize(
    "typed", ["now+5m", "25:00", "13/01", "soon", "2027-02-30", "now+999999weeks"]
)
def test_a_bad_beginning_is_refused(typed):
    with pytest.raises(BadInput, match=r"is not a time|too far ahead"):
        values.begin(typed, NOW)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("SIGUSR1@90", ("USR1", 90, False)), ("b:12", ("USR2", 60, True)), ("R:INT@0", None)],
)
def test_a_signal_has_a_time_and_a_target(typed, meant):
    assert values.signal(typed) == meant


@pytest.mark.parametrize(
    ("export", "meant"),
    [
        (None, {"A": "1", "B": "2"}),
        ('all,B=3,C="x,y"', {"A": "1", "B": "3", "C": "x,y"}),
        ("A,MISSING,C=", {"A": "1", "C": "", "L": "login"}),
        ("NONE", {"L": "login"}),
        ("NIL", {}),
    ],
)
def test_export_chooses_the_variables(export, meant, tmp_path):
    (tmp_path / ".profile").write_text("echo welcome; export L=login")
    env = {b"A": b"1", b"B": b"2", b"HOME": bytes(tmp_path), b"SHELL": b"/bin/sh"}
    found = values.environment(export, env)
    assert {n.decode(): v.decode() for n, v in found.items() if n in b"ABCL" and n} == meant
    assert found[b"HOME"] == bytes(tmp_path)
