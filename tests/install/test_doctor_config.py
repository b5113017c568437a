"""`gpud doctor` checks a config beforehand, and knows where a personal daemon's files are."""

import json
from pathlib import Path

from gpud.install import doctor


def test_a_file_is_checked_by_itself_before_it_is_used(box):
    assert box.gpud("doctor", "--config", box.config).stdout.split()[:2] == ["ok", "config"]
    box.configure(**{"users.root": {"wieght": 2}})
    assert "users.root.weight" in box.gpud("doctor", "--config", box.config, status=1).stdout
    (missing,) = doctor.examine_config(box.folder / "none.toml")
    assert (missing.status, "cannot read" in missing.detail) == ("problem", True)


def test_a_personal_daemon_that_is_not_running_is_looked_for_in_the_home(people, box):
    (config := Path(people.a.pw_dir, ".config/gpud/config.toml")).parent.mkdir(parents=True)
    config.write_text("[users.root]\nwieght = 2")
    found = json.loads(box.gpud("doctor", "--json", user=people.a, status=1).stdout)
    details = {finding["check"]: finding["detail"] for finding in found}
    assert details["config"].startswith(f"{config}: unknown key")
    assert "systemctl" not in found[0]["fix"]
    assert f"{people.a.pw_dir}/.local/state/gpud/daemon-" in details["disk"]
