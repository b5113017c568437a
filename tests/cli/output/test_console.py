import os
import sys

from gpud.cli.output import console


def test_a_long_message_is_not_broken_inside_a_command(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(sys.stderr, "fileno", lambda: 2)
    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((60, 24)))
    console.say(f"{'word ' * 9}run `gpud edit 12 --time 1h`.\0")
    assert capsys.readouterr().err.splitlines()[1] == "`gpud edit 12 --time 1h`.\\x00"
