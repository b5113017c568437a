"""A step is one srun inside a job. This module gives its tasks their cards, variables and logs.

It does not call the daemon, so a script goes on while that restarts.
"""

import fcntl
import itertools
import os
import re
import time
import zlib
from collections.abc import Mapping, Sequence

from gpud.cli.launch.slurm import values
from gpud.cli.launch.slurm.options import SlurmOptions
from gpud.cli.slurm import messages, tasks
from gpud.cli.slurm.arguments import user_name
from gpud.cli.slurm.tasks import Task
from gpud.model.errors import BadInput, Refused
from gpud.model.formats.quantities import parse_duration
from gpud.model.jobs import log_paths
from gpud.model.options import MAX_TASKS
from gpud.model.sweep import Task as SweepTask

# The tasks get these even if --export leaves them out.
_JOBS_OWN = (b"SLURM", b"GPUD_", b"CUDA_")
_POLL_INTERVAL = 0.1


def run(asked: SlurmOptions, command: list[str]) -> int:
    """Run the tasks, and return the worst of their exit statuses."""
    count = _count(asked)
    check(asked, count)
    limit = asked.time and parse_duration(asked.time)
    wait = values.number(asked.given.get("wait") or "0", least=0)
    cards, number = _cards_of_tasks(asked, count), _next_number()
    env = _environment(asked, count, number)
    outputs = _logs(asked.output, count, number)
    errors = _logs(asked.error, count, number) if asked.error else outputs
    _prepare_logs(asked, {*filter(None, outputs), *filter(None, errors)})
    planned = [
        Task(rank, command, env | _own_variables(rank, cards[rank]), *streams)
        for rank, streams in enumerate(
            zip(_inputs(asked, count, number), outputs, errors, strict=True)
        )
    ]
    if "submitit.core._submit" in command:
        _warn_of_renumbering(cards[0])
    kill = "kill-on-bad-exit" in asked.given and asked.given["kill-on-bad-exit"] != "0"
    label, terminal = "label" in asked.given, "pty" in asked.given
    return tasks.run(planned, tasks.Terms(limit or None, wait or None, kill, label, terminal))


def check(asked: SlurmOptions, count: int) -> None:
    if count > 1 and asked.given.get("mpi", "none") != "none":
        instead = "remove it if the program does not use MPI, and else start that with mpirun"
        raise messages.unsupported("--mpi for several tasks", instead)


def _count(asked: SlurmOptions) -> int:
    if asked.ntasks or asked.tasks_per_node or (asked.tasks_per_gpu and asked.cards):
        return asked.tasks
    count = _number("SLURM_NTASKS") or _number("GPUD_SLURM_TASKS") or 1
    if count > MAX_TASKS:
        raise BadInput(f"a job has at most {MAX_TASKS:,} tasks")
    return count


def _cards_of_tasks(asked: SlurmOptions, count: int) -> list[list[str]]:
    """Return the cards that each task sees, as CUDA_VISIBLE_DEVICES names them."""
    visible = _listed("CUDA_VISIBLE_DEVICES")
    each = asked.gpus_per_task or (0 if asked.cards else _number("GPUD_SLURM_GPUS_PER_TASK"))
    wanted = max(asked.cards.number if asked.cards else 0, each * count)
    if wanted > len(visible) and (asked.cards or asked.gpus_per_task):
        raise Refused(f"this step asks for gpu:{wanted}, and its job has only gpu:{len(visible)}")
    is_alone = "exclusive" in asked.given or "exact" in asked.given
    if (asked.cards or each) and (wanted < len(visible) or is_alone):
        wanted = min(wanted, len(visible))
        visible = visible[:wanted] if "overlap" in asked.given else _take(visible, wanted)
    elif is_alone and "overlap" not in asked.given:
        _take_turn(asked, count)
    of_job = None if asked.gpus_per_task else os.environ.get("SLURM_GPU_BIND")
    sharing = 0
    if binding := re.fullmatch(values.BINDING, asked.binding or of_job or ""):
        kind, amount = binding[1], int(binding[2] or 0)
        each, sharing = (0, amount) if kind == "single" else (amount, 0)
    if not visible or not (each or sharing):
        return [visible] * count
    if sharing:
        return [[visible[rank // sharing % len(visible)]] for rank in range(count)]
    each = min(each, len(visible))
    return [
        [visible[(rank * each + n) % len(visible)] for n in range(each)] for rank in range(count)
    ]


def _take_turn(asked: SlurmOptions, count: int) -> None:
    """Wait for some of the job's CPUs or tasks. A script may start a hundred such steps at once."""
    unit = "SLURM_CPUS_ON_NODE" if asked.cpus_per_task else "GPUD_SLURM_TASKS"
    total = min(_number(unit), MAX_TASKS)
    # A job with one may have had a whole node in Slurm, and a task must not wait for itself.
    if total > 1 and "SLURM_PROCID" not in os.environ:
        wanted = min(count * (asked.cpus_per_task or 1), total)
        _take([f"{unit}{number}" for number in range(total)], wanted)


def _take(visible: list[str], wanted: int) -> list[str]:
    """Wait for cards, or other parts, that no other step of the job has taken, and return them."""
    if not wanted or (folder := _folder()) is None:
        return visible[:wanted]
    # An srun inside a task divides that task's cards, and must not wait for the task itself.
    prefix = f"{folder}/.cards-{zlib.crc32(os.fsencode(','.join(visible))):x}"
    taken: set[int] = set()
    # Steps take cards in turn, or two of them could each wait for what the other has.
    with open(prefix, "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        for tries in itertools.count():
            for position in range(len(visible)):
                if len(taken) < wanted and position not in taken and _lock(f"{prefix}-{position}"):
                    taken.add(position)
            if len(taken) == wanted:
                break
            if not tries:
                messages.say("srun: this step waits for another step of its job to end.")
            time.sleep(_POLL_INTERVAL)
    return [visible[position] for position in sorted(taken)]


def _lock(path: str) -> bool:
    """Try to lock the file, for as long as this process or one that it starts is alive."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    os.set_inheritable(descriptor, True)
    return True


def _next_number() -> int:
    """Return how many steps the job has had. Each adds one byte to a file."""
    if (folder := _folder()) is None:
        return 0
    try:
        with open(f"{folder}/.steps", "ab", buffering=0) as steps:
            steps.write(b".")
            return steps.tell() - 1
    except OSError:
        return 0


def _folder() -> str | None:
    """Return the job's private folder, which gpud removes when the job ends."""
    for name in ("GPUD_SLURM_FOLDER", "TMUX_TMPDIR", "SCREENDIR"):
        folder = os.environ.get(name, "")
        if "/gpud-job-" in folder and os.access(folder, os.W_OK):
            return folder
    return None


def _environment(asked: SlurmOptions, count: int, number: int) -> dict[bytes, bytes]:
    """Return the variables that all tasks share."""
    env, host = tasks.own_environment(), _host()
    if asked.export:
        kept = {name: value for name, value in env.items() if name.startswith(_JOBS_OWN)}
        # Slurm looks the program up before it drops the PATH.
        env = kept | values.environment(asked.export, env) | {b"PATH": env.get(b"PATH", b"")}
    # These are missing if sbatch did not make the job, or if Snakemake has removed them.
    of_job = {
        **dict.fromkeys(("JOB_ID", "JOBID"), os.environ["GPUD_JOB_ID"]),
        **dict.fromkeys(("JOB_NODELIST", "NODELIST"), host),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), 1),
    }
    if cards := _listed("CUDA_VISIBLE_DEVICES"):
        of_job["GPUS_ON_NODE"] = len(cards)
    of_step: dict[str, object] = {
        **dict.fromkeys(("NTASKS", "NPROCS", "NTASKS_PER_NODE", "TASKS_PER_NODE"), count),
        **dict.fromkeys(("STEP_NUM_TASKS", "STEP_TASKS_PER_NODE"), count),
        **dict.fromkeys(("STEP_ID", "STEPID"), number),
        "STEP_NODELIST": host,
        "STEP_NUM_NODES": 1,
        "NODEID": 0,
        "GTIDS": ",".join(map(str, range(count))),
        "LAUNCH_NODE_IPADDR": "127.0.0.1",
    }
    if cpus := asked.cpus_per_task or _number("GPUD_SLURM_CPUS_PER_TASK"):
        of_step["CPUS_PER_TASK"] = cpus
    usual = _encoded("SLURM_", of_job) | _encoded("SLURMD_", {"NODENAME": host})
    return usual | env | _encoded("SLURM_", of_step)


def _own_variables(rank: int, cards: list[str]) -> dict[bytes, bytes]:
    own: dict[str, object] = {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}
    visible, uuids = _listed("CUDA_VISIBLE_DEVICES"), _listed("GPUD_GPU_UUIDS")
    if cards != visible:
        own["CUDA_VISIBLE_DEVICES"] = ",".join(cards)
        if len(uuids) == len(visible):
            own["GPUD_GPU_UUIDS"] = ",".join(uuids[visible.index(card)] for card in cards)
    return _encoded("", own)


def _inputs(asked: SlurmOptions, count: int, number: int) -> Sequence[str | None]:
    """Return the file that each task reads. None stands for the input of srun."""
    source = asked.given.get("input") or ("0" if "pty" in asked.given else "all")
    if source.lower() == "none" or source.isdecimal():
        return [None if source == str(rank) else os.devnull for rank in range(count)]
    return _logs(source, count, number)


def _logs(pattern: str | None, count: int, number: int) -> Sequence[str | None]:
    """Return each task's path for a pattern. None stands for the stream of srun."""
    if pattern is None or pattern.lower() == "all":
        return [None] * count
    job_id, name = _number("GPUD_JOB_ID"), os.environ.get("SLURM_JOB_NAME", "")
    index = (
        SweepTask(_number("SLURM_ARRAY_TASK_ID")) if "SLURM_ARRAY_TASK_ID" in os.environ else None
    )
    facts = log_paths.Facts(os.getcwd(), name, _user(), _host(), index)

    def path(rank: int) -> str:
        def fill(found: re.Match[str]) -> str:
            width, letter = found.groups()
            if letter == "J":
                return f"%{width}j.{number}"
            return (
                str({"t": rank, "s": number}[letter]).zfill(min(int(width or 0), 10))
                if letter
                else "%%"
            )

        own = re.sub(r"%%|%([0-9]{0,9})([tsJ])", fill, pattern)
        first = _number("SLURM_ARRAY_JOB_ID") or job_id
        return log_paths.with_ids(log_paths.with_facts(own, facts), job_id, first)

    return [path(rank) for rank in range(count)]


def _prepare_logs(asked: SlurmOptions, paths: set[str]) -> None:
    """Make the logs and their folders. Several tasks may share one, so they only ever append."""
    truncate = asked.truncate
    if truncate is None:
        truncate = os.environ.get("GPUD_SLURM_OPEN_MODE", "truncate") == "truncate"
    for path in paths:
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if truncate and os.path.isfile(path):
                os.truncate(path, 0)
        except OSError as error:
            raise Refused(f"cannot write {path}: {error.strerror}") from None


def _warn_of_renumbering(cards: list[str]) -> None:
    if cards != [str(number) for number in range(len(cards))]:
        messages.say(
            f"srun: this task has CUDA_VISIBLE_DEVICES={','.join(cards)}. If it calls submitit's "
            "TorchDistributedEnvironment().export(), pass set_cuda_visible_devices=False, or it "
            "will use another job's card."
        )


def _encoded(prefix: str, variables: Mapping[str, object]) -> dict[bytes, bytes]:
    return {
        f"{prefix}{name}".encode(): os.fsencode(str(value)) for name, value in variables.items()
    }


def _number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if re.fullmatch("[0-9]{1,18}", value) else 0


def _listed(variable: str) -> list[str]:
    return list(filter(None, os.environ.get(variable, "").split(",")))


def _host() -> str:
    return os.environ.get("SLURM_JOB_NODELIST") or os.uname().nodename


def _user() -> str:
    return os.environ.get("SLURM_JOB_USER") or user_name(os.geteuid())
