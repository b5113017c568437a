"""This is `scancel`, which cancels jobs or sends them a signal."""

import os

from gpud.cli.slurm import fields, jobs, messages
from gpud.cli.slurm.arguments import Arguments, items, user_name
from gpud.model.errors import BadInput
from gpud.model.formats.arguments import signal_name
from gpud.model.jobs.state import State

_USAGE = "scancel [-s SIGNAL] [--me] [-u USER] [-n NAME] [-t STATE] [-w HOSTS] [ID[_INDEX]...]"
_FILTERS = ("me", "user", "name", "jobname", "state", "nodelist", "partition")
_OPTIONS = (
    "me user,u= name,n= jobname= state,t= nodelist,w= partition,p= signal,s= batch,b full,f "
    "quiet,Q hurry,H ctld sibling="
)
# The daemon cancels this many jobs well before a command gives up on its answer.
_BATCH = 10_000
# If a filter were ignored, more jobs would be cancelled than were meant.
_REFUSED = {
    "account,A= qos,q= reservation,R= wckey=": "choose the jobs by their ids, --name or --state",
    "interactive,i": "see the jobs first with squeue",
}


def main(words: list[str]) -> int:
    given = Arguments(words, _USAGE, _OPTIONS, refused=_REFUSED)
    ids, signal = items(*given.words), signal_name("--signal", given.last("signal"))
    _check(given, ids, signal)
    found = jobs.select(
        ids,
        # Without ids, even an admin reaches other users' jobs only by naming those users.
        users=given.users("user") or ([] if ids else [user_name(os.geteuid())]),
        names=given.listed("name", "jobname"),
        states=fields.read_states(given.listed("state")),
        hosts=given.listed("nodelist"),
        to_change=True,
    )
    unfinished = [job for job in found if job["finished_at"] is None]
    if signal in (None, "KILL"):
        only_waiting = fields.read_states(given.listed("state")) == {"PENDING"}
        # The newest waiting jobs go first, so that none starts only because others have left.
        unfinished.sort(key=lambda job: job["state"] in (State.PENDING, State.HELD))
        for at in reversed(range(0, len(unfinished), _BATCH)):
            jobs.client().cancel(unfinished[at : at + _BATCH], waiting=only_waiting)
    elif running := [job for job in unfinished if fields.state(job) == "RUNNING"]:
        jobs.client().signal(running, signal or "")
    elif ids and not given.has("quiet"):
        raise BadInput(f"no signal was sent, because job {ids[0]} is not running")
    return 0


def _check(given: Arguments, ids: list[str], signal: str | None) -> None:
    # An empty word comes from a variable that is not set. A filter would then take all its jobs.
    if not ids and (given.words or not given.has(*_FILTERS)):
        raise BadInput("No job identification provided")
    for name in _FILTERS[1:]:
        if given.has(name) and not given.listed(name):
            raise BadInput(f"--{name} was given no value, so no job was cancelled")
    if step := next((word for word in ids if "." in word), None):
        raise messages.unsupported(f"cancelling a step, like {step}", "name the whole job")
    if given.last("partition") not in (None, fields.PARTITION):
        raise messages.unsupported("--partition", f"every job is in {fields.PARTITION}")
    if set(given.listed("clusters", "cluster")) - {"all", fields.PARTITION}:
        raise messages.unsupported("--clusters", "it cannot reach the jobs of a cluster")
    if given.has("batch") and signal not in (None, "KILL"):
        instead = (
            "without it, the signal goes to the program that handles it, or else to the script"
        )
        raise messages.unsupported("--batch", instead)
