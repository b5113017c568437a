"""What can be checked without systemd. tests/vm does the rest."""

import subprocess
from pathlib import Path

import pytest

from gpud import config
from gpud.install import doctor, interpreter, programs, release, steps
from gpud.install.layout import Layout
from gpud.model.errors import GpudError, Refused
from tests.harness.driver import geforce
from tests.harness.needs import need


@pytest.fixture
def layout(tmp_path):
    (tmp_path / "run/systemd/system").mkdir(parents=True)
    return Layout(tmp_path)


def put(layout, path, text):
    layout.at(path).parent.mkdir(parents=True, exist_ok=True)
    layout.at(path).write_bytes(text.encode())
    return layout.at(path)


@pytest.mark.parametrize(
    "path",
    [
        "/etc/systemd/system/gpud.service",
        "/lib/systemd/system/gpud.service",
        "/usr/local/bin/gpud",
        "/usr/sbin/gpud",
        "/opt/gpud/gpud",
    ],
)
def test_another_programs_file_is_neither_overwritten_nor_removed(layout, path):
    put(layout, path, "someone else's")
    with pytest.raises(Refused, match=r"belongs to another program.*\nleptonai/gpud"):
        steps.install(layout, None)
    assert steps.uninstall(layout) == []


def test_a_bad_config_or_no_systemd_stops_it_before_any_change(layout, tmp_path):
    with pytest.raises(Refused, match="does not run systemd"):
        steps.install(Layout(tmp_path / "bare"), None)
    put(layout, "/etc/gpud/config.toml", "[job]")
    with pytest.raises(config.ConfigError, match="unknown section"):
        steps.install(layout, None)


@pytest.mark.parametrize("before", [None, '\ufeff# ours\r\n[jobs]\r\nkill_grace = "1m"\r\n'])
def test_listen_is_written_into_the_config_beside_what_was_there(layout, before):
    if before:
        put(layout, "/etc/gpud/config.toml", before)
    for step in steps.install(layout, config.Address("::", 9999)):
        if "config" in step.description or "address" in step.description:
            step.do()
    loaded = config.load(layout.config)
    assert (loaded.server.listen, loaded.jobs.kill_grace) == (("::", 9999), 60 if before else 30)
    assert ("# ours" if before else "#kill_grace") in layout.config.read_text()


def test_only_releases_that_nothing_uses_are_removed(layout, box):
    for name in ("old", "in-use", "new"):
        (layout.releases / name).mkdir(parents=True)
    layout.current.symlink_to(layout.releases / "new")
    waiting = box.spawn(
        "sh", "-c", "echo; read _", layout.releases / "in-use/x", stdin=-1, stdout=-1
    )
    waiting.stdout.readline()
    release.remove_unused(layout)
    assert {path.name for path in layout.releases.iterdir()} == {"in-use", "new"}


def test_a_python_that_users_can_change_is_not_trusted(public_gpud, box):
    system = Path("/usr/bin/python3").resolve()
    need(system.exists(), "needs the system's python3")
    interpreter.copy_file(system, in_tmp := box.folder / "python3")
    assert interpreter.is_safe_and_complete(system, box.work)
    assert not interpreter.is_safe_and_complete(in_tmp, box.work)


def test_the_copy_stands_alone_with_its_data(public_gpud):
    home = public_gpud.parents[1]
    code = "import gpud.install.layout as it, typer; print(it.shipped('systemd'), typer.__file__)"
    paths = subprocess.check_output([home / "bin/python", "-I", "-c", code], text=True).split()
    assert [Path(path).is_relative_to(home) and Path(path).exists() for path in paths] == [True] * 2
    assert (home / "grafana/gpud.json").is_file()


def test_a_dry_run_lists_what_is_on_the_cards(plug_in, box):
    driver = plug_in(geforce(), geforce())
    driver.add_process(1, pid := box.spawn("sleep", "99").pid, mib=2048)
    # The status depends on whether this machine runs systemd. The list comes first either way.
    said = box.gpud("install", "--dry-run", env=driver.env, status=None).stderr
    (line,) = (line.strip() for line in said.splitlines() if ": pid " in line)
    assert line.startswith(f"card 1: pid {pid}, sleep of ")
    assert line.endswith(", 2G")


def test_a_program_that_fails_is_quoted():
    with pytest.raises(GpudError, match="sh failed: the cause"):
        programs.run("sh", "-c", "echo first >&2; echo the cause >&2; exit 1")


def carry_out(layout, monkeypatch, *, stale="no"):
    """Returns what it said and what it asked of systemctl, in order."""
    told = []

    def run(*command):
        told.append(" ".join(command))
        return f"NeedDaemonReload={stale}"

    monkeypatch.setattr(programs, "run", run)
    monkeypatch.setattr(release, "make", lambda layout: layout.releases / "new")
    (layout.releases / "new").mkdir(parents=True, exist_ok=True)
    for step in steps.install(layout, None):
        told.append(step.description)
        step.do()
    return told


def test_systemd_is_reloaded_only_if_a_unit_changed_and_that_is_said_first(layout, monkeypatch):
    def reloads(**how):
        told = carry_out(layout, monkeypatch, **how)
        assert "systemctl enable --no-reload gpud.socket gpud.service" in told
        return [told[at - 1] for at, line in enumerate(told) if "daemon-reload" in line]

    (said,) = reloads()
    assert "containers" in said
    assert (reloads(), reloads(stale="yes")) == ([], [said])
    with layout.unit("gpud.socket").open("a") as unit:
        unit.write("# from an earlier release\n")
    assert reloads() == [said]


def test_the_doctor_wants_the_exception_for_needrestart_that_install_writes(layout, monkeypatch):
    assert doctor.needrestart(layout).status == "ok"
    put(layout, "/usr/sbin/needrestart", "")
    assert doctor.needrestart(layout).status == "problem"
    carry_out(layout, monkeypatch)
    assert doctor.needrestart(layout).status == "ok"
    layout.needrestart.write_text(layout.needrestart.read_text().replace("$nr", "#$nr"))
    assert doctor.needrestart(layout).status == "problem"


def test_a_release_knows_its_schema_and_this_one_has_no_migration_to_undo(public_gpud, layout):
    put(layout, "old/lib/python3.11/site-packages/gpud/store/migrations/versions/v0001_a.py", "")
    assert release.older_schema(layout.at("old")) == "0001"
    assert list(public_gpud.parents[1].glob("lib/python*/site-packages/gpud/store/migrations"))
    assert release.older_schema(public_gpud.parents[1]) is None


def test_a_rollback_that_fails_too_gives_each_cause(layout, monkeypatch):
    put(layout, "old/lib/python3.11/site-packages/gpud/store/migrations/versions/v0001_a.py", "")
    database = put(layout, "/var/lib/gpud/gpud.db", "notes" * 100)
    layout.home.mkdir(parents=True)
    layout.releases.mkdir()
    layout.current.symlink_to(layout.at("old").rename(layout.releases / "old"))
    causes, real = iter(("gpud: no driver", "gpud: no database")), programs.run

    def run(*command):
        if command[1] == "restart":
            raise GpudError("failed")
        if command[0] == "journalctl":
            return next(causes)
        return "" if command[0] == "systemctl" else real(*command)

    monkeypatch.setattr(programs, "run", run)
    with pytest.raises(GpudError, match=r"(?s)no driver\n.*not a database\n.*either.*no database"):
        steps.install(layout, None)[-2].do()
    assert database.read_text() == "notes" * 100


def test_an_uninstall_names_the_state_folder_that_is_in_use(tmp_path):
    def no_daemon():
        raise GpudError("the daemon is not running")

    layout = Layout(tmp_path)
    assert steps.paths_in_use(layout, no_daemon) == ("/var/lib/gpud", "/etc/gpud/config.toml")
    for file, folder in ((layout.last_good / "config.toml", "/old"), (layout.config, "/data")):
        file.parent.mkdir(parents=True)
        file.write_text(f'[server]\nstate_dir = "{folder}"\n')
    assert steps.paths_in_use(layout, no_daemon)[0] == "/data"
    layout.config.write_text("wieght = 2")
    assert steps.paths_in_use(layout, no_daemon)[0] == "/old"
    told = {"state_dir": "/flag", "config_file": "/etc/other.toml"}
    assert steps.paths_in_use(layout, lambda: told) == ("/flag", "/etc/other.toml")


def test_a_rollback_can_start_on_the_last_good_config_as_the_earlier_daemon_did(
    layout, monkeypatch
):
    put(layout, "/var/lib/gpud/last-good/config.toml", "# good")
    (layout.releases / "old").mkdir(parents=True)
    layout.current.symlink_to(layout.releases / "old")
    had_copy = []

    def run(*command):
        if command[1] == "restart":
            had_copy.append((layout.last_good / "config.toml").exists())
            if not had_copy[-1]:
                raise GpudError("failed")
        return ""

    monkeypatch.setattr(programs, "run", run)
    with pytest.raises(GpudError, match="running again"):
        steps.install(layout, None)[-2].do()
    assert had_copy == [False, True]
