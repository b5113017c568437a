"""The daemon, a supervisor and the caller are killed at each step of a loan, on a faulty driver.

A seeded sample runs by default, and GPUD_CRASH_LOANS=all runs every case. See docs/reliability.md.
"""

import contextlib
import itertools
import os
import random
import signal
import sys
import time

import psutil
import pytest

from gpud.model.cards.process import ProcessId
from gpud.model.options import Options
from gpud.runner import processes
from gpud.runner.folder import AttemptFolder
from tests.harness.cuda import FAULTS, RUNNING
from tests.harness.driver import geforce
from tests.harness.loans import allow_moving
from tests.harness.waiting import is_alive, until

HOW_MANY = os.environ.get("GPUD_CRASH_LOANS", "5")
SEED = os.environ.get("GPUD_CRASH_SEED", "1")

# These are the driver's calls in the order of a loan. A number tells calls of one name apart.
CALLS_OUT = ("thread.0", "state.0", "lock.0", "state.1", "checkpoint.0", "state.2")
CALLS_BACK = ("state.3", "restore.0", "state.4", "unlock.0", "state.5")
IN_CALLS = [
    f"{when}.{call}" for call in CALLS_OUT + CALLS_BACK for when in ("before", "during", "after")
]
# At each of these, one side has done its part and the other has yet to learn of that.
BETWEEN = ["pause_asked", "paused", "lent", "borrower_ended", "resume_asked", "resumed"]
# These come at a moment of chance, soon after the quick job's submit or its end.
BY_CHANCE = ["going_out", "coming_back"]

# The job must live through both kinds of fault, but only the second turns moving off.
REFUSALS = {"lock_times_out", "old_version", "missing_calls"}
HARMLESS = {"checkpoint_unsupported", "checkpoint_out_of_memory", "unknown_code", "keeps_memory"}
# A wrong bit is for the selftest to find.
ALL_FAULTS = sorted({*FAULTS, "missing_calls"} - {"restore_corrupts"})

IMPATIENT_DAEMON = """
from gpud.runner import pausing
pausing.HANG_TIMEOUT = pausing.SETTLE_TIMEOUT = 8
from gpud.cli.main import main
main()
"""


def groups_of(*victims):
    sizes = range(1, len(victims) + 1)
    return ["+".join(group) for size in sizes for group in itertools.combinations(victims, size)]


def all_cases(chance):
    """Return the method, step, victims and fault of each case, in three lists."""
    outside_calls = [
        (method, step, victims, None)
        for method in ("freeze", "move")
        for step in BETWEEN + BY_CHANCE + ["no_room"] * (method == "move")
        for victims in groups_of(
            "daemon", "supervisor", *["borrowers_supervisor"] * (step == "lent")
        )
    ]
    victims = groups_of("daemon", "supervisor", "caller")
    in_calls = [("move", step, group, None) for step in IN_CALLS for group in victims]
    faulty = [("move", "lent", "nobody", fault) for fault in ALL_FAULTS]
    for fault in ALL_FAULTS:
        # A fault that ends the loan on its way out leaves no later step to be killed at.
        is_late = "restore" in fault or "unlock" in fault or fault == "stale_replies"
        steps = [step for step in IN_CALLS if is_late or step.partition(".")[2] in CALLS_OUT]
        steps = [step for step in steps if not ("hangs" in fault and "during" in step)]
        faulty += [
            ("move", chance.choice(steps), group, fault) for group in chance.sample(victims, 3)
        ]
    stale = [("move", step, "caller", "stale_replies") for step in IN_CALLS if "during" in step]
    return outside_calls, in_calls, faulty + stale


def chosen_cases():
    chance = random.Random(SEED)
    lists = all_cases(chance)
    if HOW_MANY == "all":
        return sorted(set(itertools.chain(*lists)), key=str)
    quick = [[case for case in cases if not is_slow(case[3])] for cases in lists]
    return [chance.choice(quick[number % 3]) for number in range(int(HOW_MANY))]


def is_slow(fault):
    """Return whether gpud learns of the fault only by waiting for a timeout."""
    return fault is not None and (fault.endswith("hangs") or fault == "keeps_memory")


class Loan:
    """One lender and one quick job on a card, which has no room for both unless one is frozen."""

    def __init__(self, box, cuda, method):
        self.box, self.cuda = box, cuda
        self.lender = cuda.training("lender", mib=300)
        self.borrower = cuda.training("borrower", mib=2700 if method == "move" else 500)
        self.wish = {"shared": True, "gpu_mem": "1G"} if method == "freeze" else {}
        self.lender_id = box.submit(self.lender.line, options=Options(pausable=True))
        self.borrower_id = self.filler = None
        self.suspended = []
        pid = self.lender.pid
        until(lambda: any(it["pid"] == pid for it in box.card(0)["processes"]))
        until(lambda: box.show(self.lender_id)["lending"]["why_not"] is None)
        self.folder = self.folder_of(self.lender_id)
        self.supervisor = self.folder.supervisor()

    def folder_of(self, job_id):
        return AttemptFolder(next(self.box.state.glob(f"attempts/{job_id}-*")))

    def go_to(self, step, chance):
        """Take the loan to that step, or as near as a fault lets it get, and keep it there."""
        when, _, call = step.partition(".")
        if call:
            name, skip = call.split(".")
            self.cuda.hold(name, when, int(skip))
        if step in ("pause_asked", "paused"):
            self.suspend(self.supervisor.pid)
        self.borrower_id = self.box.submit(self.borrower.line, time_limit=600, **self.wish)
        if step in ("pause_asked", "paused"):
            self.await_phase("pausing")
        if step == "paused":
            self.let_only_the_supervisor_reach("frozen")
        if step == "going_out":
            time.sleep(chance.uniform(0, 0.3))
        if step in ("pause_asked", "paused", "going_out"):
            return
        until(lambda: self.cuda.now_held() or self.borrower.steps() or self.is_over())
        if step != "lent" and self.borrower.steps():
            self.go_back_to(step, chance)

    def go_back_to(self, step, chance):
        if step == "no_room":
            self.filler = self.box.spawn("sleep", "999")
            self.cuda.driver.add_process(0, self.filler.pid, mib=2500)
        elif step == "borrower_ended":
            self.suspend(self.box.process.pid)
        elif step in ("resume_asked", "resumed"):
            self.suspend(self.supervisor.pid)
        self.borrower.finish()
        until(lambda: not is_alive(self.borrower.pid))
        if step == "no_room":
            until(lambda: self.box.show(self.lender_id)["reason_code"] == "no_room")
        elif step in ("resume_asked", "resumed"):
            self.await_phase("resuming")
        elif step == "coming_back":
            time.sleep(chance.uniform(0, 0.3))
        elif step != "borrower_ended":
            until(lambda: self.cuda.now_held() or self.is_over())
        if step == "resumed":
            self.let_only_the_supervisor_reach("running")

    def await_phase(self, phase):
        until(lambda: (self.box.show(self.lender_id)["loan"] or {}).get("phase") == phase)

    def let_only_the_supervisor_reach(self, step):
        self.suspend(self.box.process.pid)
        self.suspended.pop(0).resume()
        # The daemon may have been stopped just before it asked. That is a step of the loan too.
        with contextlib.suppress(AssertionError):
            until(lambda: self.folder.pause_record().step == step, timeout=5)

    def suspend(self, pid):
        self.suspended.append(process := psutil.Process(pid))
        process.suspend()
        until(lambda: process.status() == psutil.STATUS_STOPPED)

    def kill(self, victims):
        """Kill them together, start a new daemon if need be, and let everything go on."""
        if "daemon" in victims:
            self.box.kill()
        caller = self.folder.pause_record().caller
        targets = {"supervisor": self.supervisor, "caller": caller and ProcessId.parse(caller)}
        if "borrowers_supervisor" in victims:
            targets["borrowers_supervisor"] = self.folder_of(self.borrower_id).supervisor()
        for target in filter(None, map(targets.get, victims)):
            processes.send(target, signal.SIGKILL)
            until(lambda target=target: not processes.is_alive(target))
        for process in self.suspended:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()
        if "daemon" in victims:
            self.box.start()
        self.cuda.release()

    def is_over(self):
        """Return whether the lender has ended, or runs again after its pause."""
        job = self.box.show(self.lender_id)
        return job["finished_at"] or (job["state"] == "running" and job["pauses"])

    def finish(self):
        """Let the quick job and then the lender end, and return the JSON of both."""
        until(lambda: self.borrower.steps() or self.is_over())
        if self.borrower.steps():
            # A lender that was wrongly let go gets the time to make a step beside the borrower.
            enough = len(self.borrower.steps()) + 8
            until(lambda: len(self.borrower.steps()) > enough or not is_alive(self.borrower.pid))
        self.borrower.finish()
        if self.filler is not None:
            assert "restore" not in self.cuda.calls()
            self.filler.kill()
        until(self.is_over)
        self.lender.finish()
        return self.box.finished(self.lender_id), self.box.finished(self.borrower_id)


def check_they_took_turns(loan):
    borrowed = loan.borrower.steps()
    assert not [step for step in loan.lender.steps() if borrowed[0] <= step <= borrowed[-1]]
    assert len(loan.lender.pids()) == len(loan.borrower.pids()) == 1


def check_it_trained_to_its_end(box, job, *, orphaned):
    assert "trained for" in box.output(job["id"]), job["reason"]
    ending = ("lost", "supervisor_died") if orphaned else ("succeeded", job["reason_code"])
    assert (job["state"], job["reason_code"]) == ending


@pytest.mark.slow
@pytest.mark.parametrize(("method", "step", "victims", "fault"), chosen_cases())
def test_a_loan_harms_no_job(box, plug_in_cuda, method, step, victims, fault):
    cuda, victims = plug_in_cuda(geforce(total_mib=3000)), victims.split("+")
    allow_moving(box)
    if is_slow(fault):
        box.command = (sys.executable, "-c", IMPATIENT_DAEMON)
    loan = Loan(box.start(), cuda, method)
    if fault == "missing_calls":
        cuda.remove_calls()
    elif fault is not None:
        cuda.fail(fault)

    loan.go_to(step, random.Random(f"{SEED} {method} {victims}"))
    assert fault or step not in IN_CALLS or cuda.now_held(), "a loan makes no such call"
    loan.kill(victims)
    lender, borrower = loan.finish()

    check_they_took_turns(loan)
    check_it_trained_to_its_end(box, borrower, orphaned="borrowers_supervisor" in victims)
    was_lost = lender["reason_code"] == "pause_failed"
    if was_lost:
        assert fault not in (None, *REFUSALS, *HARMLESS), lender["reason"]
    else:
        check_it_trained_to_its_end(box, lender, orphaned="supervisor" in victims)
        assert loan.lender.state == RUNNING
    # A new daemon drops only a loan of which the supervisor has not heard.
    if (fault, victims) == (None, ["daemon"]) and step not in (
        "pause_asked",
        "paused",
        "going_out",
    ):
        assert loan.borrower.steps()[-1] < loan.lender.steps()[-1], "the card was never lent"
    assert cuda.calls().count("restore") <= (method == "move") * (1 + ("caller" in victims))

    moving = box.client.status()["moving"]
    # A caller that is killed may take the driver's answer with it.
    if was_lost or (fault in HARMLESS and "caller" not in victims):
        assert (moving["cards"][0]["on"], bool(moving["failure"])) == (False, True)
    elif fault in (None, *REFUSALS):
        assert moving["cards"][0]["on"], moving
    until(lambda: box.card(0)["state"] == "free" and not list(box.state.glob("attempts/*")))
    assert box.stop() == 0
    until(lambda: not box.processes())
