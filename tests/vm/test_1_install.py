"""A new install passes its own checks."""

import json

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]


def test_the_install_is_roots_alone_and_the_doctor_finds_no_problem(vm):
    assert vm.sh("find /opt/gpud ! -type l ! \\( -user root -perm -o=r ! -perm /go=w \\)") == ""
    assert vm.sh("systemd-analyze verify gpud.service gpud.socket") == ""
    findings = {
        f["check"]: f["status"] for f in json.loads(vm.sh("gpud doctor --json", user="bob"))
    }
    assert {findings.pop(name) for name in ("RemoveIPC", "Podman", "selftest")} == {"warning"}
    assert set(findings.values()) == {"ok"}
    assert json.loads(vm.sh("PYTHONHOME=/nowhere gpud status --json", user="bob"))["fenced"]
    assert "gpud_gpu_up" in vm.sh("busybox wget -qO- http://127.0.0.1:19835/metrics")


def test_the_selftest_passes_behind_the_real_fence(vm):
    checks = json.loads(vm.sh("gpud selftest --json"))["checks"]
    assert {check["status"] for check in checks} == {"passed"}
    assert "fence" in {check["check"] for check in checks}
    vm.sh("rm /etc/nvml-stub.d/*; gpud doctor | grep -q 'ok *selftest'")
