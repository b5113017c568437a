import json
import subprocess
import textwrap

import pytest

from tests.harness.waiting import TIMEOUT, read_line, until

pytestmark = pytest.mark.slurm_clients

START = """
import json, os, pathlib, time
import submitit

executor = submitit.AutoExecutor(folder="logs/%j")
executor.update_parameters(timeout_min=60, gpus_per_node=1, mem_gb=1, slurm_partition="big")

def where():
    job = submitit.JobEnvironment()
    return [job.job_id, job.global_rank, job.num_tasks, os.environ["CUDA_VISIBLE_DEVICES"]]

def wait_for_ever():
    pathlib.Path("task.pid").write_text(f"{os.getpid()}\\n")
    time.sleep(3000)

def final_state(job):
    while job.watcher.get_state(job.job_id, mode="force") in ("PENDING", "RUNNING", "COMPLETING"):
        time.sleep(0.5)
    return job.state
"""


def launch(box, program):
    (box.work / "launch.py").write_text(START + textwrap.dedent(program))
    return box.spawn("python", "launch.py", stdout=subprocess.PIPE)


def printed(launcher):
    return json.loads(launcher.communicate(timeout=5 * TIMEOUT)[0])


def test_a_job_runs_in_the_queue_on_the_card_that_it_was_given(slurm, box):
    box.reserve(cards=(0,))
    launcher = launch(
        box,
        """
        job = executor.submit(where)
        print(json.dumps([job.result(), final_state(job), job.stderr()]))
        """,
    )
    result, state, errors = printed(launcher)
    assert (result, state) == (["2", 0, 1, "1"], "COMPLETED")
    assert "set_cuda_visible_devices=False" in errors
    request = box.show(2)["request"]
    assert (request["gpus"], request["mem"], request["time_limit"]) == (1, 2**30, 3600)


def test_an_array_with_a_member_that_fails(slurm, box):
    launcher = launch(
        box,
        """
        executor.update_parameters(slurm_array_parallelism=2)
        jobs = executor.map_array(lambda n: 6 // n, [1, 2, 0])
        ends = [[job.job_id, final_state(job)] for job in jobs]
        print(json.dumps([ends, jobs[1].result(), str(jobs[2].exception())]))
        """,
    )
    ends, result, error = printed(launcher)
    assert ends == [["1_0", "COMPLETED"], ["1_1", "COMPLETED"], ["1_2", "FAILED"]]
    assert (result, "ZeroDivisionError" in error) == (3, True)
    assert box.show(1)["sweep"]["at_once"] == 2


def test_two_tasks_see_both_cards_and_can_set_up_torch(slurm, box):
    launcher = launch(
        box,
        """
        def task():
            torch = submitit.helpers.TorchDistributedEnvironment()
            torch.export(set_cuda_visible_devices=False)
            return [*where(), os.environ["RANK"]]

        executor.update_parameters(tasks_per_node=2, gpus_per_node=2)
        print(json.dumps(executor.submit(task).results()))
        """,
    )
    assert printed(launcher) == [["1", 0, 2, "0,1", "0"], ["1", 1, 2, "0,1", "1"]]


def test_a_cancelled_job_is_not_requeued(slurm, box):
    launcher = launch(
        box,
        """
        class Training(submitit.helpers.Checkpointable):
            def __call__(self):
                wait_for_ever()

        job = executor.submit(Training())
        while not os.path.exists("task.pid"):
            time.sleep(0.1)
        job.cancel()
        print(json.dumps(final_state(job)))
        """,
    )
    assert printed(launcher) == "CANCELLED"
    assert box.show(1)["restarts"] == 0


@pytest.mark.parametrize("tasks", [1, 2])
def test_at_its_time_limit_a_job_saves_its_state_and_goes_on_under_its_id(slurm, box, tasks):
    launcher = launch(
        box,
        f"""
        class Training(submitit.helpers.Checkpointable):
            epoch = 0

            def __call__(self):
                self.epoch += 1
                print("epoch", self.epoch, flush=True)
                pathlib.Path(f"{{where()[1]}}.pid").write_text("1\\n")
                if self.epoch == 1:
                    wait_for_ever()
                return self.epoch

        executor.update_parameters(tasks_per_node={tasks}, slurm_signal_delay_s=3000)
        job = executor.submit(Training())
        print(json.dumps([job.results(), final_state(job), job.task(0).stdout()]))
        """,
    )
    for rank in range(tasks):
        read_line(box.work / f"{rank}.pid")
    # A shorter limit brings the warning at once. The next attempt must get the longer one again.
    box.client.drain()
    box.client.edit(1, time_limit=3001)
    until(lambda: box.state_of(1) == "pending")
    box.client.edit(1, time_limit=3600)
    box.client.undrain()
    results, state, log = printed(launcher)
    assert (results, state, box.show(1)["restarts"]) == ([2] * tasks, "COMPLETED", 1)
    assert log.index("epoch 1") < log.index("Calling checkpoint") < log.index("epoch 2")
