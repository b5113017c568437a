import asyncio
import os
import subprocess
import threading

from gpud.runner import host_meter, processes
from gpud.runner.host_meter import HostMeter, RunningAttempt


async def read_until(meter, attempt, done):
    while not ((found := await meter.read(attempt)) and done(found)):
        pass
    return found


def this_process():
    return RunningAttempt("token", [processes.stat(os.getpid()).identity])


def test_a_job_is_as_old_as_its_first_process_and_not_as_its_supervisor():
    before = host_meter.uptime()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as first:
        supervisor = processes.stat(os.getpid()).identity
        # Other tests may have left children of this process, which are no part of the job.
        others = [processes.stat(pid) for pid in processes.pids() if pid != first.pid]
        attempt = RunningAttempt("token", [supervisor], [one.identity for one in others if one])
        found = asyncio.run(read_until(HostMeter(), attempt, lambda _: True))
    assert found.age < host_meter.uptime() - before + 0.02


async def test_a_read_that_blocks_holds_up_no_answer_and_takes_one_thread(monkeypatch):
    disk_answers, reads = threading.Event(), []

    def blocked(token, pids):
        reads.append(token)
        disk_answers.wait()
        return 123

    monkeypatch.setattr(host_meter, "memory_of", blocked)
    meter = HostMeter()
    try:
        for _ in range(2):
            found = await read_until(meter, this_process(), lambda _: reads)
            assert (found.main_pid, found.memory) == (os.getpid(), None)
        assert len(reads) == 1
    finally:
        disk_answers.set()
    assert (await read_until(meter, this_process(), lambda found: found.memory)).memory == 123


async def test_memory_that_was_costly_to_read_is_not_read_again_soon(monkeypatch):
    sizes, seconds = iter((1, 2)), iter(range(0, 1000, 100))
    monkeypatch.setattr(host_meter, "memory_of", lambda token, pids: next(sizes))
    monkeypatch.setattr(host_meter.time, "thread_time", lambda: next(seconds))
    meter = HostMeter()
    for _ in range(3):
        assert (await read_until(meter, this_process(), lambda found: found.memory)).memory == 1


async def test_the_regular_reading_leaves_costly_memory_alone_for_longer(monkeypatch):
    sizes, seconds, now = iter((1, 2)), iter(range(1000)), [host_meter.uptime()]
    monkeypatch.setattr(host_meter, "memory_of", lambda token, pids: next(sizes))
    monkeypatch.setattr(host_meter.time, "thread_time", lambda: next(seconds))
    monkeypatch.setattr(host_meter, "uptime", lambda: now[0])
    meter = HostMeter()
    await read_until(meter, this_process(), lambda found: found.memory)
    now[0] += 60
    found = None
    while found is None:
        found, reservation = await meter.read_all([this_process(), RunningAttempt("other", [])])
    assert (found.memory, reservation) == (1, None)
    await read_until(meter, this_process(), lambda found: found.memory == 2)
