"""A simulation runs the planner forward in imagined time. Forecasts and replays both use it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple, assert_never

from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Attempt, Job, Kind
from gpud.model.jobs.loan import Phase
from gpud.model.jobs.outcome import Outcome
from gpud.model.planning.action import (
    Action,
    Close,
    Cut,
    Evict,
    Lend,
    LenderAction,
    Rebind,
    Resume,
    SetRate,
    Start,
    Stop,
    Unblock,
    Warn,
    WarnOfMemory,
)
from gpud.model.planning.snapshot import Snapshot
from gpud.model.usage.usage import decay, decayed_length
from gpud.scheduling import planner
from gpud.scheduling.upkeep import dependencies

_JOBS_IN_A_STEP = 100


class SimulatedStart(NamedTuple):
    """Pairs a job that a simulation has started with the action that started it."""

    job: Job
    action: Start


class Simulation:
    """Applies plans to a copy of a snapshot.

    `end_of` says when a job that holds cards will end. The planner is not told.
    """

    def __init__(self, snapshot: Snapshot, now: float, end_of: Callable[[Job], float]) -> None:
        self.now = now
        self._end_of = end_of
        self._active = dict(snapshot.active)
        self._cards = list(snapshot.cards)
        self._usage = dict(snapshot.usage)
        self._idle, self._warned = dict(snapshot.idle), dict(snapshot.warned)
        self._memory_used = dict(snapshot.pausing.memory_used)
        self._live = {*snapshot.active, *snapshot.backlog.jobs}
        self.snapshot = replace(
            snapshot,
            active=self._active,
            backlog=snapshot.backlog.copy(),
            history=snapshot.history.copy(),
            usage=self._usage,
            unconfirmed=(),
            cards=self._cards,
            stalled={},
            hung=(),
            cutting=(),
            unwanted_slices=(),
            idle=self._idle,
            warned=self._warned,
            pausing=replace(snapshot.pausing, memory_used=self._memory_used),
        )
        self._ends = {
            job.id: end_of(job) for job in self._active.values() if job.kind is not Kind.RESERVATION
        }
        self._time_left = {
            job.id: self._ends.pop(job.id) - job.loan.resumes_by(now)
            for job in self._active.values()
            if job.loan is not None
        }
        """How long each paused job will run once it has resumed. It has no end meanwhile."""
        self._deadline = inf

    @property
    def next_event(self) -> float:
        steps = (self._step_ends_at(job_id) for job_id in self._time_left)
        return min(min(self._ends.values(), default=inf), self._deadline, *steps)

    def submit(self, job: Job) -> None:
        self.snapshot.backlog.add(job)
        self._live.add(job.id)

    def advance(self, to: float) -> list[Job]:
        """Move the clock, no further than `next_event`, and return the jobs that end then."""
        ended = self.end_jobs(to)
        all(self.follow(ended))
        return ended

    def end_jobs(self, to: float) -> list[Job]:
        """Do the first part of `advance`. The jobs that ended must then be given to `follow`."""
        half_life, passed = self.snapshot.policy.half_life, max(to - self.now, 0)
        kept, added = decay(passed, half_life), decayed_length(passed, half_life)
        self._usage.update({user: used * kept for user, used in self._usage.items()})
        for job in self._active.values():
            self._usage[job.user] = self._usage.get(job.user, 0.0) + job.charge * added
        self.now += passed
        for job_id in [job_id for job_id in self._time_left if self._step_ends_at(job_id) <= to]:
            self._end_step(self._active[job_id])
        return [self._finish(job_id) for job_id, end in list(self._ends.items()) if end <= to]

    def follow(self, ended: Sequence[Job]) -> Iterator[bool]:
        """Unblock or cancel the jobs that come after these, yielding True after every few."""
        final = [job for job in ended if job.state.final]
        self._live -= {job.id for job in final}
        actions = dependencies.follow(self.snapshot.backlog.blocked, final, self._live)
        for at in range(0, len(actions), _JOBS_IN_A_STEP):
            _, cancelled = self._apply(actions[at : at + _JOBS_IN_A_STEP])
            self._live -= {job.id for job in cancelled}
            yield True

    def plan(self) -> list[SimulatedStart]:
        """Run one pass, apply its actions, and return the jobs that it started."""
        plan = planner.plan(self.snapshot, self.now)
        self._deadline = plan.next_deadline or inf
        started, stopped = self._apply(plan.actions)
        all(self.follow(stopped))
        return started

    def _apply(self, actions: Iterable[Action]) -> tuple[list[SimulatedStart], list[Job]]:
        backlog, started, stopped = self.snapshot.backlog, [], []
        for action in actions:
            match action:
                case Start(job_id, grants, _, host_charge):
                    attempt = Attempt("", "", self.now, grants, None, host_charge)
                    job = self._active[job_id] = lifecycle.start(backlog.remove(job_id), attempt)
                    self.snapshot.history.note_start(job)
                    if job.kind is not Kind.RESERVATION:
                        self._ends[job_id] = self._end_of(job)
                    if job.kind is Kind.RESERVATION or job.options.pausable:
                        self._deadline = self.now
                    started.append(SimulatedStart(job, action))
                case Stop(job_id, ending) if job_id in self._active:
                    job = lifecycle.stop(self._active[job_id], ending, self.now)
                    self._active[job_id], self._deadline = job, self.now
                    if job_id in self._ends:
                        self._ends[job_id] = self._end_of(job)
                case Stop(job_id, ending) if job_id in backlog.jobs:
                    self._deadline = self.now
                    stopped.append(lifecycle.stop(backlog.remove(job_id), ending, self.now))
                case Unblock(job_id):
                    backlog.add(lifecycle.unblock(backlog.remove(job_id), self.now))
                case Warn(job_id):
                    self._warned[job_id] = self._deadline = self.now
                case Rebind(job_id, grants):
                    self._active[job_id] = lifecycle.rebind(self._active[job_id], grants)
                    self._deadline = self.now
                case Lend() | Resume() | SetRate():
                    self._change_lender(action)
                case Cut():
                    self._cut(action)
                case Close(job_id):
                    self._ends[job_id] = self.now
                case Stop() | Evict() | WarnOfMemory():
                    pass  # The job has ended already, or the action changes nothing simulated.
                case _:
                    assert_never(action)
        return started, stopped

    def _change_lender(self, action: LenderAction) -> None:
        job = self._active[action.job_id]
        match action:
            case Lend(_, loan):
                if job.loan is None:
                    self._time_left[job.id] = self._ends.pop(job.id) - self.now
                job = lifecycle.lend(job, loan, self.now)
            case Resume():
                job = lifecycle.begin_resuming(job, self.now)
            case SetRate(_, rate):
                job = lifecycle.set_rate(job, rate, self.now)
        self._active[job.id] = job

    def _step_ends_at(self, job_id: int) -> float:
        """Return when a paused job will have finished pausing or resuming."""
        loan = self._active[job_id].loan
        assert loan is not None
        if loan.phase is Phase.PAUSING:
            return max(loan.since + loan.method.pause_time, self.now)
        return loan.resumes_by(self.now) if loan.phase is Phase.RESUMING else inf

    def _end_step(self, job: Job) -> None:
        assert job.loan is not None
        if job.loan.phase is Phase.PAUSING:
            self._active[job.id] = lifecycle.finish_pausing(job, self.now)
            self._read_memory(job)
            return
        self._memory_used[job.grants[0].device.uuid] = job.loan.memory
        self._active[job.id] = lifecycle.finish_resuming(job, self.now)
        self._ends[job.id] = self.now + self._time_left.pop(job.id)

    def _read_memory(self, job: Job) -> None:
        """Work out the memory in use on the job's cards, now that it has paused or ended."""
        for grant in job.grants:
            self._memory_used.pop(grant.device.uuid, None)
        for lender in map(self._active.__getitem__, self._time_left):
            if lender.loan and (device := lender.grants[0].device) in (
                g.device for g in job.grants
            ):
                self._memory_used[device.uuid] = lender.loan.memory - lender.loan.host_memory

    def _cut(self, cut: Cut) -> None:
        for place, card in enumerate(self._cards):
            if card.uuid == cut.card_uuid:
                kept = tuple(piece for piece in card.slices if piece.uuid not in cut.remove)
                self._cards[place] = replace(card, slices=kept).with_slices_at(cut.make)
        self._deadline = self.now

    def _finish(self, job_id: int) -> Job:
        del self._ends[job_id]
        job = self._active.pop(job_id)
        for grant in job.grants:
            self._idle.pop(grant.device.uuid, None)
        self._read_memory(job)
        job = lifecycle.finish(job, Outcome(self.now, 0, cause="stop" if job.ending else None))
        if not job.state.final:
            self.snapshot.backlog.add(job)
        return job
