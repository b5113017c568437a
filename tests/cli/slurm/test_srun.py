import signal
from subprocess import PIPE

import pexpect
import pytest

from tests.harness.box import gated
from tests.harness.waiting import TIMEOUT, read_line, until


@pytest.fixture
def in_job(slurm, box):
    """Slurm's commands with the variables of a job that has cards 2 and 3, and with no daemon."""
    (folder := box.folder / "gpud-job-7").mkdir()
    box.env |= {
        "GPUD_JOB_ID": "7",
        "GPUD_ATTEMPT": "token",
        "GPUD_SLURM_TASKS": "2",
        "TMUX_TMPDIR": str(folder),
        "CUDA_VISIBLE_DEVICES": "2,3",
    }
    return slurm


def test_each_task_has_the_variables_that_lightning_and_submitit_read(in_job):
    names = ["PROCID", "LOCALID", "NODEID", "NTASKS", "NTASKS_PER_NODE", "JOB_ID", "JOB_NUM_NODES"]
    echo = f"sh -c 'echo {' '.join(f'$SLURM_{name}' for name in names)} $CUDA_VISIBLE_DEVICES'"
    assert sorted(in_job.lines(f"srun {echo}")) == ["0 0 0 2 2 7 1 2,3", "1 1 0 2 2 7 1 2,3"]
    assert in_job.lines(f"srun -n1 --cpu-bind=q --gpus=2 -N1 {echo}") == ["0 0 0 1 1 7 1 2,3"]


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ("--gpus-per-task=1", ["0: 2", "1: 3"]),
        ("--gpus-per-task=1 --gpu-bind=none", ["0: 2,3", "1: 2,3"]),
        ("-n3 --gpu-bind=single:2", ["0: 2", "1: 2", "2: 3"]),
        ("-n1 --gres=none", ["0: "]),
    ],
)
def test_the_cards_are_divided_among_the_tasks(in_job, options, seen):
    assert sorted(in_job.lines(f"srun -l {options} printenv CUDA_VISIBLE_DEVICES")) == seen


def test_steps_that_ask_for_some_of_the_cards_never_share_one(in_job, box):
    def step(name):
        line = f"echo $CUDA_VISIBLE_DEVICES > {name}.cards; {gated(name)}"
        return box.spawn("srun", "-n1", "--gres=gpu:1", "sh", "-c", line)

    for name, card in ("a", "2"), ("b", "3"):
        step(name)
        assert read_line(box.work / f"{name}.cards").strip() == card
    step("c")
    assert in_job.lines("srun -n1 -G1 --overlap printenv CUDA_VISIBLE_DEVICES") == ["2"]
    box.let_go("b")
    assert read_line(box.work / "c.cards").strip() == "3"


def test_exclusive_steps_wait_until_one_of_the_jobs_tasks_is_free(in_job, box):
    for name in "ab":
        box.spawn("srun", "-n1", "--exclusive", "sh", "-c", gated(name))
        box.pid_of(name)
    assert in_job.lines("srun -n1 echo plain; srun -n1 --exact --overlap echo too") == [
        "plain",
        "too",
    ]
    third = box.spawn("srun", "-n1", "--exact", "test", "-e", "a.go", stderr=PIPE, text=True)
    assert "waits" in third.stderr.readline()
    box.let_go("a")
    assert third.wait(TIMEOUT) == 0


def test_every_task_gets_all_of_the_input_even_if_another_reads_none(in_job, box):
    line = f"if [ $SLURM_PROCID = 0 ]; then {gated('a')}; else wc -c; touch a.go; fi"
    assert in_job.lines(f"srun -n3 sh -c '{line}'", input="x" * 500_000) == ["500000"] * 2
    assert in_job.lines("srun -n1 cat; srun --input=none cat", input="once") == ["once"]


def test_the_logs_have_the_rank_and_the_step_in_their_paths(in_job, box):
    env = {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}
    both = "sh -c 'echo out $SLURM_PROCID; echo err >&2'"
    in_job.run(f"srun -u -o %A_%a/%j_%2t.out -e %s.err {both}", env=env)
    assert (box.work / "5_2/7_01.out").read_text() == "out 1\n"
    assert (box.work / "0.err").read_text() == "err\nerr\n"
    in_job.run(f"for mode in a t a; do srun -n1 --open-mode=$mode -o log {both}; done")
    assert (box.work / "log").read_text() == "out 0\nerr\n" * 2


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("srun -n3 sh -c 'exit $((SLURM_PROCID == 1 ? 9 : 3))'", 9),
        ("srun sh -c '[ $SLURM_PROCID = 0 ] && kill -9 $$; exit 3'", 137),
        ("srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 1000'", 143),
        ("srun -n1 -t 0:01 sleep 1000", 143),
        ("srun -n1 no-such-program", 127),
        ("set -o pipefail; srun -n1 yes | true", 141),
    ],
)
def test_the_worst_status_is_that_of_srun(in_job, line, status):
    in_job.run(line, status=status)


@pytest.mark.usefixtures("in_job")
def test_signals_reach_each_task_and_the_tasks_die_with_srun(box):
    line = f"trap 'echo USR1 > $SLURM_PROCID.got' USR1; {gated('$SLURM_PROCID')}"
    srun = box.spawn("srun", "sh", "-c", line)
    for rank in "01":
        box.pid_of(rank)
    srun.send_signal(signal.SIGUSR1)
    for rank in "01":
        read_line(box.work / f"{rank}.got")
    assert srun.poll() is None
    srun.kill()
    until(lambda: not box.processes())


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("-N2", "--nodes"),
        ("--gres=gpu:3", "only gpu:2"),
        ("--multi-prog", "--multi-prog"),
        ("--mpi=pmix", "--mpi"),
        ("--dependency=afterok:1", "--dependency"),
        ("-D /nowhere", "/nowhere"),
        ("--nonsense", "--nonsense"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(in_job, options, named):
    assert named in in_job.refusal(f"srun {options} echo ran")


def test_a_scripts_own_lines_say_how_its_srun_divides_the_cards(slurm, daemon):
    for lines, seen in (
        ("-n2 --gpus-per-task=1 --gpu-bind=none", "0,1"),
        ("--gpus=2 --ntasks-per-gpu=1", "1"),
    ):
        (daemon.work / "job.sh").write_text(
            f"#SBATCH {lines}\nsrun -l printenv CUDA_VISIBLE_DEVICES\n"
        )
        job = daemon.gpud("submit", "job.sh", env={"PATH": "/usr/bin:/bin"}).stdout
        assert f"1: {seen}\n" in daemon.output(int(job))


def test_from_a_login_it_queues_a_run_that_has_only_the_cards_it_names(slurm, daemon):
    echo = "sh -c 'echo $SLURM_JOB_ID $SLURM_JOB_NAME $CUDA_VISIBLE_DEVICES; exit 4'"
    done = slurm.run(f"srun -p big -l -n2 --tres-per-task=gres/gpu=1 -t 5 -J two {echo}", status=4)
    assert sorted(done.stdout.splitlines()) == ["0: 1 two 0", "1: 1 two 1"]
    assert done.stderr.count("gpud ignores --partition") == 1
    assert daemon.show(1)["request"]["time_limit"] == 300
    assert slurm.lines(f"srun {echo}", status=4) == ["2 sh"]
    assert "ignores" not in slurm.run("srun --gres=gpu:3090:1 true").stderr
    assert daemon.show(3)["request"]["model"] == "3090"
    done = slurm.run("srun -G v100:2 printenv SLURM_GPUS_ON_NODE")
    assert ("ignores the card type v100" in done.stderr, done.stdout) == (True, "2\n")


def test_from_a_login_it_gives_a_shell_with_a_terminal(slurm, daemon):
    command = "srun --gres=gpu:1 --pty bash --norc"
    shell = pexpect.spawn(command, env=daemon.env, cwd=daemon.work, timeout=TIMEOUT)
    shell.expect(r"bash-\S+ ")
    shell.sendline("tty; srun -n2 -l printenv GPUD_GPU_UUIDS; exit 3")
    shell.expect(r"(?s)/dev/pts/\d+.*1: GPU-simulated")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 3


def test_with_a_job_id_it_runs_beside_that_job(slurm, daemon):
    job = daemon.hold("a", cards=(1,))
    daemon.pid_of("a")
    assert slurm.lines(f"srun --jobid {job} --overlap printenv GPUD_GPU_UUIDS") == [
        "GPU-simulated-1"
    ]


def test_a_cancel_lets_every_task_save_its_work(slurm, daemon):
    (daemon.work / "task.py").write_text(SAVING_TASK)
    slurm.run("sbatch -n2 --wrap 'srun python task.py; touch went-on'")
    for rank in "01":
        daemon.pid_of(rank)
    slurm.run("scancel 1")
    assert daemon.finished(1)["state"] == "cancelled"
    assert sorted(path.name for path in daemon.work.glob("*-*[0-9n]")) == ["saved-0", "saved-1"]


SAVING_TASK = """
import os, pathlib, signal, time

rank = os.environ["SLURM_PROCID"]
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
pathlib.Path(f"{rank}.pid").write_text(f"{os.getpid()}\\n")
while not asked or (rank == "1" and not os.path.exists("saved-0")):
    time.sleep(0.05)
pathlib.Path(f"saved-{rank}").touch()
"""
