"""The real pynvml, in the real worker, against the stub library."""

import asyncio
import os
import shutil
from dataclasses import replace

import pytest

from gpud.gpus.nvidia import backend as backend_module
from gpud.gpus.nvidia.backend import NvmlBackend
from gpud.gpus.nvidia.worker_process import Worker
from gpud.model.cards.card import Card, Slice
from gpud.model.cards.readings import Details, Readings
from gpud.model.formats.quantities import MIB
from tests.harness import driver as stub
from tests.harness.driver import a100, geforce, sliced_a100


@pytest.fixture
def plug(plug_in, monkeypatch):
    def plug_and_export(*cards):
        driver = plug_in(*cards)
        for name, value in driver.env.items():
            monkeypatch.setenv(name, value)
        return driver

    return plug_and_export


@pytest.fixture
async def backend():
    made = NvmlBackend(timeout=60)
    yield made
    await made.close()


def shorten_timeout(patch, hanging):
    """Give up quickly on the cards that never answer. The others keep their long timeout."""
    receive = Worker._receive

    def shortened(worker, timeout, index):
        return receive(worker, timeout / 600 if index in hanging else timeout, index)

    patch.setattr(Worker, "_receive", shortened)


async def read_until(backend, condition):
    async with asyncio.timeout(60):
        while not condition(sample := await backend.read()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return sample


async def test_a_geforce_is_read_in_base_units_without_what_it_lacks(plug, backend):
    plug(geforce(utilization=87, used_mib=2048), geforce())
    sample = await backend.read()
    assert sample.driver == "570.86.15"
    plain = replace(sample.cards[0].readings, details=Details())
    assert replace(sample.cards[0], readings=plain) == Card(
        memory_reserved=400 * MIB,
        least_power_limit=100,
        uuid="GPU-0",
        index=0,
        name="NVIDIA GeForce RTX 3090",
        memory=24576 * MIB,
        minor=1,
        pci_bus_id="00000000:01:00.0",
        readings=Readings(0.87, 2048 * MIB, 35, 21.5, 350, 123456, None, False, True),
    )


async def test_a_broken_sensor_costs_one_reading_and_not_the_card(plug, backend):
    plug(geforce(power_mw="broken"), a100(mig_mode="broken"))
    sample = await backend.read()
    assert (sample.cards[0].readings.power, sample.cards[0].readings.temperature) == (None, 35)
    assert list(sample.card_faults) == [1]


async def test_sparse_slices_are_found_with_their_own_memory_and_processes(plug, backend):
    driver = plug(sliced_a100())
    driver.set_card(0, **{"5.name": None})
    driver.add_process("0.2", os.getpid())
    (card,) = (await backend.read()).cards
    assert (card.mig_mode, card.readings.utilization) == (True, None)
    assert [piece.profile for piece in card.slices] == ["3g.20gb", "2g.10gb", "1g.5gb"]
    assert card.slices[1] == Slice("MIG-2g.10gb-2", "2g.10gb", 2 / 7, 9856 * MIB, 3, 0, 13 * MIB)
    assert [(p.device_uuid, p.busy) for p in card.processes] == [("MIG-2g.10gb-2", None)]


async def test_the_three_process_lists_are_merged(plug, backend):
    driver = plug(geforce(utilization=50))
    driver.add_process(0, -11, mib=300, kind="graphics")
    driver.add_process(0, -12, mib=500, kind="graphics")
    driver.add_process(0, -12, mib=500, busy=50)
    driver.add_process(0, -13, mib=-1, kind="mps")
    (card,) = (await backend.read()).cards
    assert {(p.pid, p.memory, p.compute, p.graphics, p.mps, p.busy) for p in card.processes} == {
        (11, 300 * MIB, False, True, False, False),
        (12, 500 * MIB, True, True, False, True),
        (13, None, True, False, True, False),
    }


async def test_a_driver_without_the_newer_calls_is_read_by_the_older(
    plug, backend, monkeypatch, tmp_path
):
    plug(geforce(temperature=61, clock_reasons=0x40))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub.compile_stub(tmp_path, "-DOLD_DRIVER")))
    readings = (await backend.read()).cards[0].readings
    assert (readings.temperature, readings.thermal_slowdown) == (61, True)


@pytest.mark.parametrize(
    ("trouble", "code"),
    [
        ({"error": stub.GPU_IS_LOST}, "lost"),
        ({"error": 999}, "unreadable"),
        ({"process_error": 4}, "unreadable"),
        ({"crash": 1}, "unreadable"),
        ({"hang": 1}, "hung"),
    ],
)
async def test_one_bad_card_leaves_the_others_readable_and_comes_back(
    plug, backend, monkeypatch, trouble, code
):
    driver = plug(geforce(), a100(**trouble), geforce())
    with monkeypatch.context() as patch:
        shorten_timeout(patch, [1] if code == "hung" else [])
        sample = await backend.read()
    assert [card.index for card in sample.cards] == [0, 2]
    assert {index: fault.code for index, fault in sample.card_faults.items()} == {1: code}
    driver.set_card(1, **dict.fromkeys(trouble))
    monkeypatch.setattr(backend_module, "_PROBE_EVERY", 0)
    assert not (await read_until(backend, lambda sample: len(sample.cards) == 3)).card_faults


async def test_unkillable_workers_do_not_pile_up(plug, backend, monkeypatch):
    stuck = []

    async def survive(worker):
        stuck.append(worker)

    plug(*[geforce(hang=1)] * 4)
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "kill", survive)
        shorten_timeout(patch, range(4))
        sample = await backend.read()
    for worker in stuck:
        await worker.kill()
    assert len(stuck) == 2
    assert "Reboot the box" in sample.fault.text


async def test_each_xid_is_reported_once(plug, backend):
    driver = plug(geforce(), geforce(), geforce(event_types=0))
    await backend.read()
    for index, code in ((1, 79), (0, 13), (0, 13)):
        driver.raise_xid(index, code)
    assert (await backend.read()).xids == (("GPU-1", 79), ("GPU-0", 13), ("GPU-0", 13))
    assert (await backend.read()).xids == ()


async def test_a_replaced_library_makes_a_fresh_process_try_the_driver(plug, monkeypatch, tmp_path):
    driver = plug(geforce())
    library = shutil.copytree(driver.library, tmp_path / "lib") / "libnvidia-ml.so.1"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    backend = NvmlBackend(timeout=600)
    try:
        await backend.read()
        driver.set(init_error=stub.VERSION_MISMATCH)
        assert (await backend.read()).fault is None
        os.replace(shutil.copy(library, tmp_path / "new"), library)
        assert (await backend.read()).fault.code == "driver_upgraded"
    finally:
        await backend.close()
