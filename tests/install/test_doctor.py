import json

import pytest

from gpud.config.policy import policy_of
from gpud.config.sections import Config, Mig, Power
from gpud.install import doctor, podman
from gpud.install.layout import Layout
from gpud.model.cards.card import Sample
from gpud.model.cards.readings import Readings
from gpud.model.errors import Unreachable
from gpud.model.reason import Reason
from tests.harness.build import card
from tests.harness.driver import geforce

HEALTHY = {
    "run/systemd/system/x": "",
    "run/dbus/system_bus_socket": "",
    "sys/fs/cgroup/cgroup.controllers": "cpu io memory",
    "sys/fs/selinux/enforce": "0",
}


@pytest.mark.parametrize(
    ("check", "change", "fix"),
    [
        (doctor.cgroups, {}, None),
        (doctor.cgroups, {"run/systemd/system/x": None}, "under systemd"),
        (doctor.cgroups, {"sys/fs/cgroup/cgroup.controllers": None}, "unified_cgroup_hierarchy"),
        (doctor.cgroups, {"sys/fs/cgroup/cgroup.controllers": "cpu"}, "cgroup_disable"),
        (doctor.cgroups, {"run/dbus/system_bus_socket": None}, "Install dbus"),
        (doctor.selinux, {}, None),
        (doctor.selinux, {"sys/fs/selinux/enforce": "1"}, "restorecon"),
    ],
)
def test_what_the_file_system_shows(tmp_path, check, change, fix):
    for name, text in (HEALTHY | change).items():
        if text is not None:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
    finding = check(Layout(tmp_path))
    assert finding.status == ("warning" if fix else "ok")
    assert (fix or "") in (finding.fix or "")


@pytest.mark.parametrize(
    ("finding", "status", "fix"),
    [
        (doctor.driver(Sample(fault=Reason("driver_upgraded", ""))), "problem", "reboot"),
        (
            doctor.driver(Sample((card(0),), card_faults={1: Reason("lost", "")})),
            "problem",
            "dmesg",
        ),
        (
            doctor.persistence(Sample((card(0, readings=Readings(persistence_mode=False)),))),
            "warning",
            "-pm 1",
        ),
        (doctor.remove_ipc("b true"), "warning", "RemoveIPC=no"),
        (doctor.disk("/", 2**29), "warning", "Free some space"),
        (doctor.disk("/", 2**20), "problem", "Free some space"),
    ],
)
def test_each_fault_has_a_fix(finding, status, fix):
    assert (finding.status, fix in finding.fix) == (status, True)


def test_the_command_fails_only_for_a_problem(box, plug_in):
    env = plug_in(geforce()).env

    def statuses(status):
        findings = json.loads(box.gpud("doctor", "--json", env=env, status=status).stdout)
        return {finding["check"]: finding["status"] for finding in findings}

    assert statuses(1)["socket"] == "problem"
    box.start()
    assert {"driver": "ok", "socket": "ok"}.items() <= statuses(0).items()
    assert max(map(len, box.gpud("doctor", env=env).stdout.splitlines())) <= 80


def test_it_gives_the_power_limit_that_fits_the_budget_and_checks_the_layouts():
    def no_daemon():
        raise Unreachable

    box = [card(n, readings=Readings(power_limit=350)) for n in range(4)]
    policy = policy_of(Config(mig=Mig(frozenset(["1"])), power=Power(1300)))
    mig, power = doctor.settings_fit(box, policy, no_daemon)
    assert (mig.status, power.status) == ("warning", "warning")
    assert mig.detail.endswith("which has no MIG")
    assert power.fix.endswith("-pl 325")
    assert list(doctor.settings_fit(box, policy_of(Config()), no_daemon)) == []


def test_a_daemon_that_answers_is_judged_by_its_own_config_and_cards(box):
    box.configure(power={"budget_watts": 600}, scheduler={"model_weights": "{ H100 = 2 }"})
    found = {
        it["check"]: it
        for it in json.loads(box.start().gpud("doctor", "--json", status=None).stdout)
    }
    assert found["power"]["fix"].endswith("-pl 300")
    assert found["weights"]["detail"] == "no card here is a H100"


def test_a_config_that_only_root_may_read_is_no_problem(tmp_path, monkeypatch):
    layout = Layout(tmp_path)
    layout.config.parent.mkdir(parents=True)
    layout.config.write_text("unread")
    monkeypatch.setattr(doctor.os, "access", lambda path, mode: False)
    found = next(doctor.examine(layout, dict))
    assert (found.status, found.fix) == ("warning", "sudo gpud doctor")


def test_podman_needs_lingering_and_cdi_names(tmp_path):
    def put(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def fixes(*on_demand):
        policy = policy_of(Config(mig=Mig(frozenset(on_demand)))).mig
        return [
            it.fix for it in podman.misfits(Layout(tmp_path), [card(0, mig_capable=True)], policy)
        ]

    put("etc/subuid", "alice:100000:65536\n")
    assert fixes() == []
    put("usr/bin/podman")
    linger, generate = fixes()
    assert ("enable-linger" in linger, "nvidia-ctk cdi generate" in generate) == (True, True)
    put("var/lib/systemd/linger/alice")
    put("etc/cdi/nvidia.yaml", "devices:\n- name: GPU-0\n")
    assert (fixes(), len(fixes("0"))) == ([], 1)


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({}, "ok", "until `sudo gpud selftest --pause` has passed"),
        ({"on": True, "tested_driver": "580.1"}, "ok", "can be moved out of card 0. For card 1,"),
        ({"tested_driver": "580.0"}, "warning", "the driver is no longer 580.0"),
        ({"failure": "job 7 was lost"}, "warning", "since job 7 was lost"),
        ({"obstacle": "it is old", "tested_driver": "580.0"}, "ok", "because it is old"),
    ],
)
def test_it_says_where_moving_stands(change, status, words):
    found = {"on": False, "obstacle": None, "tested_driver": None, "failure": None} | change
    cards = [found | {"index": 0}, found | {"index": 1, "on": False}]
    box = {"simulated": False, "driver": "580.1", "moving": found | {"cards": cards}}
    (finding,) = doctor.moving(box)
    assert (finding.status, words in finding.detail) == (status, True), finding
    assert (status == "warning") == ("--pause" in (finding.fix or ""))


@pytest.mark.parametrize(
    ("change", "cgroup", "status", "words"),
    [
        ({}, "user.slice/user-1000.slice/session-1.scope", "ok", "fenced"),
        ({}, "system.slice/ssh.service", "problem", "UsePAM"),
        ({"spared": ["ann"]}, "", "warning", "ann"),
        ({"error": "the cards are simulated"}, "", "problem", "simulated"),
    ],
)
def test_the_fence_around_logins(tmp_path, change, cgroup, status, words):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"0::/{cgroup}\n")
    box = {"logins": {"fenced": True, "spared": [], "error": None} | change}
    (finding,) = doctor.logins(box, Layout(tmp_path))
    assert (finding.status, words in f"{finding.detail} {finding.fix}") == (status, True)
    assert list(doctor.logins({"logins": None}, Layout(tmp_path))) == []
