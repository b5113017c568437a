import pytest

from tests.harness import driver as stub
from tests.harness.driver import a100, geforce
from tests.harness.waiting import is_alive, until

# A healthy call meets this on a busy machine. A card that hung is tried again after six times this.
NVML_TIMEOUT = '"4s"'


@pytest.fixture
def daemon(box, plug_in):
    plug_in(a100(), a100())
    box.configure(gpus={"timeout": NVML_TIMEOUT})
    return box.start()


@pytest.mark.parametrize(
    ("trouble", "fixed", "code", "up"),
    [
        ({"hang": 1}, {"hang": None}, "hung", 0),
        ({"error": stub.GPU_IS_LOST}, {"error": None}, "lost", 0),
        ({"process_error": 999}, {"process_error": None}, "unreadable", 0),
        ({"ecc_errors": 1}, {"ecc_errors": 0}, "ecc", 1),
        ({"temperature": 95}, {"temperature": 60}, "hot", 1),
        ({"clock_reasons": 0x40}, {"clock_reasons": 0x4}, "hot", 1),
    ],
)
def test_a_sick_card_is_out_until_it_is_well_and_the_other_works(daemon, trouble, fixed, code, up):
    running = daemon.hold("a", cards=(0,))
    daemon.driver.set_card(0, **trouble)
    until(lambda: daemon.card(0)["reason_code"] == code)
    assert [daemon.metric("gpud_gpu_up", gpu=gpu) for gpu in "01"] == [up, 1]
    assert len(daemon.series("gpud_gpu_power_watts")) == 1 + up
    assert (daemon.state_of(running), is_alive(daemon.pid_of("a"))) == ("running", True)

    daemon.let_go("a")
    daemon.finished(running)
    pinned = daemon.submit(cards=(0,))
    assert daemon.finished(daemon.submit())["gpus"][0]["index"] == 1
    assert daemon.show(pinned)["reason_code"] == "card_out_of_service"
    daemon.driver.set_card(0, **fixed)
    assert daemon.finished(pinned)["state"] == "succeeded"


def test_a_card_that_vanishes_is_remembered_across_a_restart(daemon):
    daemon.driver.set(cards="1")
    until(lambda: daemon.metric("gpud_gpu_up", uuid="GPU-0") == 0)
    daemon.kill()
    assert daemon.start().metric("gpud_gpu_up", uuid="GPU-1", gpu="1") == 1
    assert daemon.card(0)["reason_code"] == "lost"
    assert daemon.output(daemon.submit("echo $CUDA_VISIBLE_DEVICES")) == "GPU-1\n"


def test_a_hardware_xid_holds_until_undrain(daemon):
    daemon.driver.raise_xid(1, 31)
    daemon.driver.raise_xid(0, 48)
    until(lambda: "card 0 is out of service: Xid 48" in daemon.logged())
    assert (
        "Card 0: Xid 48, a double-bit ECC error. It stays out of service"
        in daemon.gpud("status").stdout
    )
    assert daemon.card(1)["state"] == "free"
    daemon.kill()
    job = daemon.start().submit(cards=(0,))
    assert daemon.state_of(job) == "pending"
    assert daemon.gpud("undrain", "0").stderr == "Card 0 is in service.\n"
    assert daemon.finished(job)["state"] == "succeeded"


def test_a_driver_upgrade_holds_the_queue_instead_of_failing_it(box, plug_in):
    plug_in(geforce())
    box.configure(gpus={"timeout": NVML_TIMEOUT})
    first = box.start().hold("a", then="exit 1")
    waiting = [box.submit() for _ in range(3)]
    box.driver.set(init_error=stub.VERSION_MISMATCH)
    box.let_go("a")
    box.finished(first)
    until(lambda: "driver was upgraded" in (box.show(waiting[0])["reason"] or ""))
    box.kill()
    assert "driver was upgraded" in box.start().show(waiting[0])["reason"]
    box.driver.set(init_error=None)
    assert {box.finished(job)["state"] for job in waiting} == {"succeeded"}


def test_a_slow_check_of_the_driver_holds_up_only_the_failed_jobs_card(box, plug_in):
    plug_in(geforce(), geforce())
    failing = box.start().hold("a", then="exit 1", cards=(0,))
    box.driver.set(slow_init=1)
    box.let_go("a")
    until(lambda: sum("gpud.gpus.nvml_worker" in p.info["cmdline"] for p in box.processes()) == 2)
    jobs = [box.submit(cards=(1,)) for _ in range(2)]
    assert (box.finished(jobs[1])["state"], box.state_of(failing)) == ("succeeded", "running")
    box.driver.set(slow_init=None)
    assert box.finished(failing)["exit_code"] == 1


def test_a_driver_that_stops_answering_serves_no_old_values(daemon):
    daemon.driver.set(hang=1)
    until(lambda: [s.value for s in daemon.series("gpud_gpu_up")] == [0, 0])
    assert daemon.series("gpud_gpu_temperature_celsius") == []
    assert daemon.metric("gpud_sample_age_seconds") >= 4
    assert daemon.finished(daemon.submit(gpus=0))["state"] == "succeeded"


def test_drain_lets_jobs_finish_and_outlasts_a_restart(daemon):
    running = daemon.hold("a", cards=(0,))
    assert "Jobs still running there: 1" in daemon.gpud("drain", "0", "--note", "new fan").stderr
    assert "no card 7" in daemon.gpud("drain", "7", status=1).stderr
    waiting = daemon.submit(cards=(0,))
    daemon.kill()
    daemon.start().let_go("a")
    assert daemon.finished(running)["state"] == "succeeded"
    assert daemon.show(waiting)["reason"].endswith(": new fan")
    assert [daemon.metric("gpud_gpu_in_service", gpu=gpu) for gpu in "01"] == [0, 1]
    daemon.gpud("undrain")
    assert daemon.finished(waiting)["state"] == "succeeded"


def test_drain_can_release_the_driver_for_a_change_of_mig_mode(daemon):
    def holding_nvml():
        return [p for p in daemon.processes() if "gpud.gpus.nvml_worker" in p.info["cmdline"]]

    assert holding_nvml()
    assert "no job starts on any card" in daemon.gpud("drain", "1", "--release-driver").stderr
    assert holding_nvml() == []
    assert "until `gpud undrain 1`" in daemon.gpud("undrain", "0", status=1).stderr
    daemon.driver.set_card(1, **stub.sliced_a100())
    daemon.gpud("undrain", "1")
    assert (
        daemon.finished(daemon.submit(mig="2g.10gb"))["gpus"][0]["mig"]["uuid"] == "MIG-2g.10gb-2"
    )
