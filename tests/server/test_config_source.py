"""A typo in the config fails the reload, and a start runs on the last good config."""

import json
import signal
import socket

import pytest

from gpud.config import ConfigError, last_good
from gpud.server.config_source import ConfigSource
from tests.harness.waiting import until

TYPO = "[users.root]\nwieght = 2\n"


@pytest.fixture
def source(tmp_path):
    """A source whose last good config has a token in a file of its own."""
    (tmp_path / "token").touch(0o600)
    (tmp_path / "token").write_text("a-long-enough-secret-token")
    made = ConfigSource(tmp_path / "config.toml", required=False, last_good=tmp_path / "good")
    made.path.write_text(f'[limits]\nmax_gpus = 3\n[server]\ntoken_file = "{tmp_path}/token"\n')
    made.note_good(made.load())
    return made


def test_the_copy_is_private_and_stands_in_for_a_secret_that_has_gone(source):
    saved = (source.last_good, *source.last_good.iterdir())
    assert [path.stat().st_mode & 0o777 for path in saved] == [0o700, 0o600, 0o600]
    source.path.with_name("token").unlink()
    config, error = source.load_at_start(uses_listen=True)
    assert (config.server.token_file, "cannot read" in error) == (
        f"{source.last_good}/token_file",
        True,
    )
    source.path.write_text("")
    source.note_good(source.load())
    assert [path.name for path in source.last_good.iterdir()] == ["config.toml"]


def test_an_address_that_cannot_be_used_is_a_bad_config_too(source):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        source.path.write_text(f'[server]\nlisten = "127.0.0.1:{taken.getsockname()[1]}"')
        config, error = source.load_at_start(uses_listen=True)
    assert (config.limits.max_gpus, "the port is in use" in error) == (3, True)


@pytest.mark.parametrize("edit", [TYPO, "[limits]\nmax_gpus = 4"])
def test_a_file_that_changed_after_it_was_read_is_not_kept(source, edit):
    in_force = source.load()
    source.path.write_text(edit)
    source.note_good(in_force)
    assert last_good.read(source.last_good).limits.max_gpus == 3


def test_with_no_usable_copy_the_error_is_that_of_the_file(source):
    (source.last_good / "config.toml").write_text("[")
    source.path.write_text(TYPO)
    with pytest.raises(ConfigError, match="wieght"):
        source.load_at_start(uses_listen=True)


def test_a_typo_fails_the_reload_and_a_start_says_everywhere_that_it_uses_the_copy(people, box):
    arguments = (*box.serve_arguments(), "--last-good", box.folder / "good")
    box.serve_arguments = lambda: arguments
    box.start().configure(**{"users.root": {"weight": 3}})
    box.process.send_signal(signal.SIGHUP)
    assert box.gpud("check-reload").stderr == ""
    box.configure(**{"users.root": {"wieght": 2}})
    box.process.send_signal(signal.SIGHUP)
    assert "nearest valid key is users.root.weight" in box.gpud("check-reload", status=1).stderr

    box.stop()
    box.start().finished(box.submit())
    assert box.client.fairshare()[0]["weight"] == 3
    assert "starting on the last good config" in box.logged()
    assert box.metric("gpud_config_last_reload_successful") == 0
    assert "last good config" in box.gpud("queue").stderr
    for public in (box.get("/"), box.gpud("status", user=people.a).stdout):
        assert ("last good config" in public, "wieght" in public) == (True, False)
    config, *_, disk = json.loads(box.gpud("doctor", "--json", status=1).stdout)
    assert all(words in config["detail"] for words in ("last good", str(box.config), "wieght"))
    assert disk["detail"].endswith(str(box.state))

    box.configure()
    box.process.send_signal(signal.SIGHUP)
    until(lambda: not box.client.status()["config_rejected"])
    assert not box.client.config_rejected


def test_the_other_boxes_of_a_lab_see_a_rejected_config(lab):
    office, colo = lab.start("office", "colo")
    office.config.write_text(TYPO)
    office.process.send_signal(signal.SIGHUP)
    until(lambda: colo.other("office")["config_rejected"])


def test_a_kill_by_the_watchdog_leaves_a_traceback(box):
    box.start(wrapper=("prlimit", "--core=0"))
    assert box.stop(signal.SIGABRT) == -signal.SIGABRT
    assert "most recent call first" in box.logged()
    assert "serve.py" in box.logged()
