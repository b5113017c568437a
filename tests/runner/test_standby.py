"""The daemon's side of a standby. tests/vm has real ones, which need a unit."""

import socket
from pathlib import Path

import pytest

from gpud.runner.standby import Standby
from gpud.runner.supervision.standby import address


def connected_to(standby):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(address(standby.unit))
    return connection


def test_one_that_waits_gets_the_folder():
    standby = Standby()
    with connected_to(standby) as connection:
        assert standby.give(Path("/state/attempts/1-a"))
        assert connection.recv(100) == b"/state/attempts/1-a"


def test_one_that_is_late_gets_nothing_and_finds_nobody_to_wait_for():
    standby = Standby()
    assert not standby.give(Path("/folder"))
    with (
        pytest.raises(ConnectionRefusedError),
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as late,
    ):
        late.connect(address(standby.unit))


def test_one_that_has_died_is_not_counted_on():
    standby = Standby()
    connected_to(standby).close()
    assert not standby.give(Path("/folder"))


def test_a_process_of_another_user_is_not_taken_for_it(monkeypatch):
    standby = Standby()
    monkeypatch.setattr("os.geteuid", lambda: 54321)
    with connected_to(standby) as connection:
        assert not standby.give(Path("/folder"))
        assert connection.recv(100) == b""
