"""A command says so when the daemon keeps it waiting."""

import socket
import subprocess

import pytest

from gpud.cli.output import daemon_notes
from gpud.client import Client, transport
from gpud.system import locations
from tests.harness.box import WAITING


class Noticed(Exception):
    """The client has reported that the daemon is silent."""


@pytest.fixture
def silent(box):
    """A socket on which nobody answers, as systemd holds one for a daemon that cannot start."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(box.socket))
        listener.listen(0)
        yield box


@pytest.fixture
def impatient(monkeypatch):
    def notice(path):
        raise Noticed

    monkeypatch.setattr(transport, "_SILENCE", 0.01)
    monkeypatch.setattr(transport.Transport, "on_silence", notice)


def test_a_command_says_that_it_waits_and_goes_on_waiting(silent):
    command = silent.spawn(*silent.command, "queue", stderr=subprocess.PIPE, text=True)
    with command.stderr:
        assert (command.stderr.readline(), command.poll()) == (WAITING, None)


@pytest.mark.parametrize(
    "call", [lambda it: it.wait(1), lambda it: it.submit(["true"], env={"BIG": "x" * 10**6})]
)
def test_so_do_a_wait_and_a_request_that_is_too_large_to_send(silent, impatient, call):
    with pytest.raises(Noticed):
        call(Client(str(silent.socket), patience=20))


def test_so_does_a_command_for_which_the_socket_has_no_room(silent, impatient):
    with socket.socket(socket.AF_UNIX) as first:
        first.connect(str(silent.socket))
        with pytest.raises(Noticed):
            silent.client.status()


def test_it_names_the_error_in_the_systems_config(tmp_path, monkeypatch, capsys):
    (tmp_path / "config.toml").write_text("[users.ann]\nwieght = 2")
    monkeypatch.setattr(locations, "SYSTEM_CONFIG", str(tmp_path / "config.toml"))
    daemon_notes.say_waiting.__wrapped__(locations.SYSTEM_SOCKET)
    assert "unknown key users.ann.wieght" in capsys.readouterr().err
