import time
from datetime import UTC, datetime

import pytest

from gpud.config import ConfigError, accounts, load
from gpud.config.accounts import DeletedAccounts
from gpud.config.policy import policy_of
from gpud.daemon.state.settings import Settings


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "config.toml").write_text(text)
        return load(tmp_path / "config.toml")

    return read


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2027-01-15", datetime(2027, 1, 15, 23, 59, 59)),
        ('" 2027-01-15 "', datetime(2027, 1, 15, 23, 59, 59)),
        ('"2027-01-15 18:00"', datetime(2027, 1, 15, 18)),
        ("2027-01-15T00:00:00", datetime(2027, 1, 15)),
        ("2027-01-15T18:00:00-12:00", datetime(2027, 1, 16, 6, tzinfo=UTC)),
    ],
)
def test_until_is_a_date_or_a_time_with_or_without_quotes(read, written, meant):
    assert read(f"[users.a]\nuntil = {written}").users["a"].until == meant.timestamp()


@pytest.mark.parametrize(
    "written", ['"friday"', '"in 2h"', "18:00:00", "20270115", '"2027-02-30"', "true", "0001-01-01"]
)
def test_an_until_that_is_no_fixed_date_is_refused(read, written):
    with pytest.raises(ConfigError, match=r"users\.a\.until: expected a date, like 2027-01-15"):
        read(f"[users.a]\nuntil = {written}")


def test_sections_lapse_in_turn_with_no_reload(read, monkeypatch):
    config = read(
        "[limits]\nmax_gpus = 2\n"
        "[users.a]\nweight = 3\nmax_gpus = 8\nuntil = 2027-01-15\n"
        "[users.b]\nmax_gpus = 0\nuntil = 2027-01-16\n"
    )
    now = datetime(2027, 1, 15, 23, 59).timestamp()
    monkeypatch.setattr(time, "time", lambda: now)
    settings = Settings(config)
    assert (settings.policy.quota("a").weight, settings.policy.quota("a").max_gpus) == (3, 8)
    now += 60
    assert settings.policy.quota("a") == settings.policy.default_quota
    assert settings.policy.quota("b").barred
    now += 24 * 3600
    assert not settings.policy.quota("b").barred
    now -= 48 * 3600  # The clock was wrong, and is set back.
    assert settings.policy.quota("a").weight == 3


def test_a_cap_of_0_is_not_taken_for_unset(read):
    config = read(
        "[limits]\nmax_gpus = 0\nmax_preemptible_gpus = 3\n"
        "[users.a]\nmax_gpus = 1\nmax_preemptible_gpus = 0\n"
        "[users.b]\nmax_gpus = 1\n"
        "[groups.left]\nmax_gpus = 0\nuntil = 2027-01-15\n"
    )
    policy = policy_of(config, {"b": ["left"]}, now=0)
    assert [policy.quota(user).barred for user in "abc"] == [False, True, True]
    assert [policy.quota(user).max_preemptible_gpus for user in "ab"] == [0, 3]
    assert not policy_of(config, {"b": ["left"]}, now=2e9).quota("b").barred


def test_a_bar_is_said_to_end_only_when_every_cause_of_it_has(read):
    sections = (
        "[users.a]\nmax_gpus = 0\nuntil = 2027-01-15\n"
        "[groups.left]\nmax_gpus = 0\n"
        "[groups.deadline]\nweight = 2\nuntil = 2027-01-01\n"
    )

    def until(group, limits=""):
        return policy_of(read(limits + sections), {"a": [group]}, now=0).quota("a").until

    assert until("deadline") == datetime(2027, 1, 15, 23, 59, 59).timestamp()
    assert until("left") is None
    assert until("deadline", "[limits]\nmax_gpus = 0\n") is None


@pytest.mark.parametrize(
    ("sources", "at_once"),
    [("files systemd # ldap", True), ("files [NOTFOUND=continue] sss", False), ("", False)],
)
def test_only_an_account_in_local_files_is_deleted_at_once(tmp_path, monkeypatch, sources, at_once):
    (tmp_path / "nsswitch").write_text(f"passwd: {sources}\ngroup: ldap\n")
    monkeypatch.setattr(accounts, "_NSSWITCH", tmp_path / "nsswitch")
    found = DeletedAccounts().among(["root", "no such user"], 0)
    assert found == ({"no such user"} if at_once else set())


def test_a_short_outage_of_the_directory_deletes_nobody(monkeypatch):
    monkeypatch.setattr(accounts, "_has_directory_service", lambda: True)
    deleted = DeletedAccounts()

    def check(minute, *, missing):
        monkeypatch.setattr(accounts, "_is_missing", lambda user: missing)
        return deleted.among(["a"], minute * 60)

    assert not check(0, missing=True)
    assert not check(29, missing=True)
    assert not check(30, missing=False)
    assert not check(31, missing=True)
    assert check(61, missing=True) == {"a"}
    assert not check(62, missing=False)
