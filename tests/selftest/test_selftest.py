"""`gpud selftest` against a stub libcuda, which is made to give each wrong answer in turn."""

import json
import signal
import subprocess
import sys

import pytest

from gpud.selftest import probe
from tests.harness import driver as stub
from tests.harness.driver import a100, geforce, long_uuid, sliced_a100
from tests.harness.waiting import until

CHECKS = {"visible", "fence", "kernel", "memory", "work", "idle", "cancel", "shares", "copy"}


@pytest.fixture
def start(box, plug_in, cuda_library):
    def with_cards(*cards, **settings):
        driver = plug_in(*(it | {"uuid": long_uuid(index)} for index, it in enumerate(cards)))
        driver.set(follows_processes=1)
        box.env |= driver.env | {"LD_LIBRARY_PATH": f"{driver.library}:{cuda_library}"}
        box.configure(**settings)
        return box.start()

    return with_cards


def linked_pair():
    return geforce(nvlink=1), geforce(nvlink=0)


def selftest(box, *flags, status):
    return json.loads(box.gpud("selftest", "--json", *flags, status=status).stdout)["checks"]


def named(results, status):
    return {it["check"] for it in results if it["status"] == status}


def doctors_finding(box):
    findings = json.loads(box.gpud("doctor", "--json", status=None).stdout)
    return next(f"{it['status']}: {it['detail']}" for it in findings if it["check"] == "selftest")


def is_left_clean(box):
    probes = [it for it in box.processes() if probe.__file__ in it.info["cmdline"]]
    return not (box.client.queue() or probes or list(box.work.iterdir()))


def test_a_healthy_box_passes_and_the_doctor_knows_until_the_driver_changes(start):
    box = start(*linked_pair())
    assert doctors_finding(box) == "warning: it has not passed on driver 570.86.15"
    results = selftest(box, status=0)
    assert (named(results, "passed"), named(results, "skipped")) == (CHECKS - {"fence"}, {"fence"})
    assert (is_left_clean(box), box.driver.changes()) == (True, [])
    box.stop()
    assert doctors_finding(box.start()).startswith("ok: passed on driver 570.86.15")
    box.stop()
    box.driver.set(driver="580.1")
    assert doctors_finding(box.start()) == "warning: it has not passed on driver 580.1"


@pytest.mark.parametrize(
    ("fault", "failed", "seen"),
    [
        ("init", {"visible"}, "cuInit gave CUDA_ERROR_OF_THE_STUB (803)"),
        ("sees_all", {"visible"}, "and the job was given"),
        ("order", {"visible"}, "and the job was given"),
        ("kernel", {"kernel", "copy"}, "1 of a kernel's 4,096 answers were wrong"),
        ("crash", {"kernel", "copy"}, "the job died during"),
        ("unlisted", {"memory", "work"}, "does not show the 512M"),
        ("no_work", {"work"}, "shows no work"),
        ("never_rests", {"idle"}, "does not read as idle"),
        ("leak", {"cancel"}, "found 6G of memory still in use"),
        ("one_at_a_time", {"shares"}, "cuDevicePrimaryCtxRetain gave"),
        ("no_peers", {"copy"}, "but CUDA does not"),
        ("copy", {"copy"}, "4,096 wrong values"),
    ],
)
def test_each_wrong_answer_fails_its_check(start, fault, failed, seen):
    box = start(*linked_pair())
    box.driver.set(cuda_fault=fault)
    results = selftest(box, status=1)
    assert named(results, "failed") == failed
    assert all(it["fix"] for it in results if it["status"] == "failed")
    assert any(seen in it["detail"] for it in results)
    assert (is_left_clean(box), doctors_finding(box)) == (
        True,
        "warning: it failed on driver 570.86.15",
    )


def test_a_card_that_failed_counts_until_it_has_passed(start):
    box = start(geforce(), geforce(name="NVIDIA RTX A6000"))
    box.driver.set(cuda_fault="kernel")
    selftest(box, status=1)
    box.driver.set(cuda_fault=None)
    box.client.drain([0])
    selftest(box, status=0)
    assert doctors_finding(box).startswith("warning")
    box.client.undrain()
    selftest(box, status=0)
    assert doctors_finding(box).startswith("ok")


BROKEN_DAEMON = """
from gpud.metrics import jobs
from gpud.runner.plain import PlainLauncher
PlainLauncher.fenced, jobs.MAX_SERIES = True, 0
from gpud.cli.main import main
main()
"""


def test_a_fence_that_does_not_hold_and_metrics_that_lack_the_job_are_found(start, box):
    box.command = (sys.executable, "-c", BROKEN_DAEMON)
    failed = [it for it in selftest(start(geforce(), geforce()), status=1) if it["fix"]]
    of_first = {it["check"]: it["detail"] for it in failed if it["where"] == "card 0"}
    assert of_first.keys() == {"fence", "memory", "work"}
    assert all("/metrics" in of_first[check] for check in ("memory", "work"))


def test_each_slice_is_checked_and_cards_in_use_are_left_alone(start):
    sliced = sliced_a100({0: "1g.5gb", 1: "1g.5gb", 2: "2g.10gb"})
    sliced |= {f"{n}.uuid": long_uuid(n, "MIG") for n in range(3)}
    box = start(sliced, geforce(), geforce(compute_mode=3))
    preemptible = box.gpud("submit", "--preemptible", "--card", "1", "sleep", "999").stdout
    results = selftest(box, "--cut", status=0)
    passed = [it["where"] for it in results if (it["check"], it["status"]) == ("cancel", "passed")]
    assert passed == [
        f"card 0, slice {it}" for it in ("0 (1g.5gb)", "1 (1g.5gb)", "2 (2g.10gb)")
    ] + ["card 2"]
    reasons = {
        (it["where"], it["check"]): it["detail"] for it in results if it["status"] == "skipped"
    }
    assert reasons["card 1", "kernel"] == "a job is using it"
    assert "Exclusive_Process" in reasons["card 2", "shares"]
    assert "does not let gpud slice it" in reasons["card 0", "cut"]
    assert (box.show(int(preemptible))["restarts"], box.driver.changes()) == (0, [])


def test_a_slice_is_made_used_and_removed_only_with_cut(start):
    box = start(a100(mig_mode=1, utilization=None), mig={"on_demand": "[0]"})
    assert "Nothing could be checked" in box.gpud("selftest", status=1).stdout
    assert box.driver.changes() == []
    assert named(selftest(box, "--cut", status=0), "passed") == {"cut"}
    assert box.driver.changes() == [
        "create_gpu",
        "create_compute",
        "destroy_compute",
        "destroy_gpu",
    ]
    box.driver.set(fail_create_gpu=stub.INSUFFICIENT_RESOURCES)
    assert named(selftest(box, "--cut", status=1), "failed") == {"cut"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_leaves_nothing_when_it_is_interrupted(start, number):
    box = start(*linked_pair())
    box.driver.set(cuda_fault="no_work")
    running = box.spawn(*box.command, "selftest", stdout=subprocess.DEVNULL)
    until(lambda: all(box.card(index)["processes"] for index in (0, 1)))
    running.send_signal(number)
    until(lambda: is_left_clean(box))
    assert box.client.status()["selftest"] is None


def test_with_no_libcuda_it_says_so(box, plug_in, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    plug_in(geforce())
    done = box.start().gpud("selftest", env={"LD_LIBRARY_PATH": str(tmp_path)}, status=1)
    assert "libcuda.so.1 cannot be loaded" in done.stdout


def test_only_an_admin_may_run_it(box, people):
    assert "only an admin" in box.start().gpud("selftest", user=people.a, status=1).stderr


@pytest.mark.parametrize("architecture", ["sm_50", "sm_80", "sm_90", "sm_120"])
def test_the_ptx_assembles(tmp_path, architecture):
    (tmp_path / "kernel.ptx").write_text(probe.PTX)
    ptxas = stub.installed_file("nvidia-cuda-nvcc-cu12", "ptxas")
    command = [ptxas, f"-arch={architecture}", "kernel.ptx", "-o", "kernel.cubin"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert all(
        name in (tmp_path / "kernel.cubin").read_bytes() for name in (b"scramble", b"advance")
    )
