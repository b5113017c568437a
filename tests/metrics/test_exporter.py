"""The readings that only an exporter needs, through pynvml against the stub."""

import time

import pytest

from gpud.model.formats.quantities import GIB, MIB
from tests.harness import driver as stub
from tests.harness.driver import geforce, sliced_a100
from tests.harness.waiting import until

DETAILS = {
    "sm_mhz": 1695,
    "memory_mhz": 9751,
    "fan": 55,
    "encoder": 3,
    "decoder": 4,
    "utilization": 87,
    "memory_utilization": 41,
    "used_mib": 2048,
    "clock_reasons": 0x24,
    "ecc_errors": 0,
    "ecc_corrected": 7,
    "remapped_rows": "2 1 1 0",
    "pcie_replays": 9,
    "pcie_width": 8,
    "pcie_max_width": 16,
    "pcie_generation": 3,
    "pcie_max_generation": 4,
    "pcie_tx_kb": 10,
    "pcie_rx_kb": 20,
    "licensed": 1,
    "field_82": 66,
    "field_138": 5,
    "field_139": 6,
}
GPM = {"gpm_1": 90, "gpm_2": 80.5, "gpm_5": 30, "gpm_10": 45, "gpm_20": 2, "gpm_21": 3}
DCGM = {
    "DEV_SM_CLOCK": 1695,
    "DEV_MEM_CLOCK": 9751,
    "DEV_GPU_TEMP": 35,
    "DEV_MEMORY_TEMP": 66,
    "DEV_POWER_USAGE": 21.5,
    "DEV_TOTAL_ENERGY_CONSUMPTION": 123456000,
    "DEV_XID_ERRORS": 0,
    "DEV_GPU_UTIL": 87,
    "DEV_MEM_COPY_UTIL": 41,
    "DEV_ENC_UTIL": 3,
    "DEV_DEC_UTIL": 4,
    "DEV_FB_USED": 2048,
    "DEV_FB_RESERVED": 400,
    "DEV_FB_FREE": 22128,
    "DEV_PCIE_REPLAY_COUNTER": 9,
    "DEV_NVLINK_BANDWIDTH_TOTAL": 0,
    "DEV_VGPU_LICENSE_STATUS": 1,
    "DEV_CORRECTABLE_REMAPPED_ROWS": 2,
    "DEV_UNCORRECTABLE_REMAPPED_ROWS": 1,
    "DEV_ROW_REMAP_FAILURE": 0,
    "PROF_GR_ENGINE_ACTIVE": 0.9,
    "PROF_PIPE_TENSOR_ACTIVE": 0.3,
    "PROF_DRAM_ACTIVE": 0.45,
    "PROF_PCIE_TX_BYTES": 2 * MIB,
    "PROF_PCIE_RX_BYTES": 3 * MIB,
}


def of_card(box, index, prefix):
    found = box.samples()
    own = (s for s in found if s.name.startswith(prefix) and s.labels.get("gpu") == str(index))
    return {sample.name.removeprefix(prefix): sample.value for sample in own}


def test_details_are_in_base_units_and_those_that_a_card_lacks_or_fails_are_left_out(box, plug_in):
    plug_in(geforce(**DETAILS), geforce(fan="broken"))
    expected = {
        "sm_clock_hertz": 1.695e9,
        "memory_clock_hertz": 9.751e9,
        "fan_speed_ratio": 0.55,
        "encoder_utilization_ratio": 0.03,
        "decoder_utilization_ratio": 0.04,
        "ecc_corrected_errors_total": 7,
        "ecc_uncorrected_errors_total": 0,
        "remapped_correctable_rows_total": 2,
        "remapped_uncorrectable_rows_total": 1,
        "remap_pending": 1,
        "remap_failed": 0,
        "pcie_replays_total": 9,
        "vgpu_licensed": 1,
        "pcie_lanes": 8,
        "pcie_max_lanes": 16,
        "pcie_generation": 3,
        "pcie_max_generation": 4,
        "pcie_transmit_bytes_per_second": 10240,
        "pcie_receive_bytes_per_second": 20480,
        "nvlink_transmit_bytes_total": 5120,
        "nvlink_receive_bytes_total": 6144,
        "memory_temperature_celsius": 66,
    }
    box.start().finished(box.submit(cards=(0,)))
    assert expected.items() <= of_card(box, 0, "gpud_gpu_").items()
    bare = of_card(box, 1, "gpud_gpu_")
    assert (bare["up"], expected.keys() & bare.keys()) == (1, set())
    reasons = box.series("gpud_gpu_clock_event_active", gpu="0")
    assert {s.labels["reason"] for s in reasons if s.value} == {"power_cap", "software_thermal"}


def test_dcgm_names_have_its_units_and_labels_and_count_a_sliced_card_once(box, plug_in):
    on_slice = {f"2.{key}": value for key, value in GPM.items()}
    driver = plug_in(geforce(**DETAILS, **GPM, gpm=1), sliced_a100() | on_slice | {"gpm": 1})
    box.configure(
        metrics={"dcgm_names": "true"}, cluster={"host": '"box1"'}, gpus={"poll_interval": '"0.3s"'}
    )
    box.start()
    until(lambda: of_card(box, 0, "DCGM_FI_") == DCGM)
    assert box.series("DCGM_FI_DEV_GPU_TEMP", gpu="0")[0].labels == {
        "gpu": "0",
        "UUID": "GPU-0",
        "pci_bus_id": "00000000:01:00.0",
        "device": "nvidia0",
        "DCGM_FI_DRIVER_VERSION": "570.86.15",
        "modelName": "NVIDIA GeForce RTX 3090",
        "Hostname": "box1",
        "hostname": "box1",
    }
    assert len(box.series("DCGM_FI_DEV_POWER_USAGE", gpu="1")) == 1
    assert [s.value for s in box.series("DCGM_FI_DEV_FB_USED", gpu="1")] == [13] * 3
    piece = {"GPU_I_ID": "3", "GPU_I_PROFILE": "2g.10gb"}
    until(lambda: box.metric("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", **piece) == 0.3)
    until(lambda: box.metric("gpud_mig_sm_active_ratio", profile="2g.10gb") == 0.805)
    for code in (13, 43, 13):
        driver.raise_xid(0, code)
    until(lambda: box.metric("gpud_gpu_xid_errors_total", xid="13") == 2)
    assert box.metric("DCGM_FI_DEV_XID_ERRORS", gpu="0") == 13


def test_each_xid_is_counted_with_the_time_that_it_was_last_seen(box, plug_in):
    driver, began = plug_in(geforce()), time.time()
    box.start()
    for code in (31, 31, 62, 45):
        driver.raise_xid(0, code)
    until(lambda: box.metric("gpud_gpu_xid_errors_total", xid="45"))
    counts = {s.labels["xid"]: s.value for s in box.series("gpud_gpu_xid_errors_total")}
    assert counts == {"31": 2, "62": 1, "45": 1}
    assert began < box.metric("gpud_gpu_xid_last_seen_timestamp_seconds", xid="62") < time.time()
    assert [s.labels["state"] for s in box.series("gpud_gpu_state") if s.value] == ["down"]


def test_jobs_users_and_outsiders_have_series_that_go_when_they_do(box, plug_in):
    driver = plug_in(geforce(used_mib=4096, utilization=50, energy_mj=0), geforce(), geforce())
    job, idle = box.start().hold("a", cards=(0,)), box.reserve(cards=(1,))
    own = {"job_id": str(job), "gpu": "0"}
    until(lambda: box.metric("gpud_job_memory_used_bytes", **own) == 4 * GIB)
    driver.set_card(0, energy_mj=5000)
    until(lambda: box.metric("gpud_job_energy_joules_total", **own) == 5)
    assert box.metric("gpud_user_energy_joules_total") == 5
    assert box.metric("gpud_job_utilization_ratio", **own) == 0.5
    assert box.metric("gpud_user_utilization_ratio") == 0.25
    until(lambda: box.metric("gpud_user_idle_seconds_total"))
    driver.add_process(2, (stranger := box.spawn("sleep", "600")).pid)
    until(lambda: box.metric("gpud_gpu_state", gpu="2", state="outside"))
    stranger.kill()
    box.client.cancel([job, idle])
    gone = (
        "gpud_job_memory_used_bytes",
        "gpud_gpu_outside_memory_bytes",
        "gpud_user_memory_used_bytes",
    )
    until(lambda: not any(map(box.series, gone)))


@pytest.mark.parametrize("trouble", [{"0.error": stub.GPU_IS_LOST}, {"hang": 1}])
def test_no_old_value_is_served_for_a_card_that_has_stopped_answering(box, plug_in, trouble):
    driver = plug_in(geforce(**DETAILS))
    box.configure(metrics={"dcgm_names": "true"}, gpus={"timeout": '"5s"'})
    box.start().hold("a")
    until(lambda: box.series("gpud_job_memory_used_bytes"))
    driver.set(**trouble)
    until(lambda: box.metric("gpud_gpu_up") == 0)
    not_readings = "info", "up", "in_service", "state", "granted_ratio", "kept", "movable"
    assert set(of_card(box, 0, "")) == {f"gpud_gpu_{name}" for name in not_readings}
    assert box.series("gpud_user_memory_used_bytes") == []


def test_series_by_job_can_be_turned_off(box):
    box.configure(metrics={"per_job": "false"})
    box.start().hold("a")
    until(lambda: box.series("gpud_user_memory_used_bytes"))
    assert "job_id" not in box.get("/metrics")
