"""Playback submits a trace's jobs to an imagined box, on which the daemon's planner decides."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from math import inf
from typing import NamedTuple

from gpud.model.cards.card import Card
from gpud.model.cards.readings import Readings
from gpud.model.errors import Refused
from gpud.model.formats.quantities import DAY, HOUR, LARGEST_SIZE
from gpud.model.jobs.job import Job, Kind
from gpud.model.options import Options
from gpud.model.planning.pausing import Pausing
from gpud.model.planning.policy import Policy
from gpud.model.planning.snapshot import Box, Snapshot
from gpud.replay.trace import Row
from gpud.scheduling.admission import admit
from gpud.scheduling.forecast.simulation import Simulation
from gpud.scheduling.upkeep.mig_layouts import layout_cuts

# The daemon plans at every poll. While cards are set aside, the mere passing of time can matter.
_POLL = HOUR


class Run(NamedTuple):
    """Says when and where one job of the trace ran."""

    row: Row
    start: float
    end: float
    cards: tuple[int, ...]
    size: float
    """How many cards it held. A slice or a share is part of one."""
    loans: tuple[tuple[float, float], ...] = ()
    """When it gave up its card and when it had it back, for each of its pauses."""
    paused: float = 0.0
    """For how long it did not run, with the time that it took to pause and to resume."""

    @property
    def delay(self) -> float:
        return self.start - self.row.submit + self.paused

    @property
    def stretches(self) -> list[tuple[float, float]]:
        """Return the start and the end of each stretch in which it had its cards."""
        times = [self.start, *chain(*self.loans), self.end]
        return list(zip(times[::2], times[1::2], strict=True))

    @property
    def cut_short(self) -> bool:
        return self.row.duration - (self.end - self.start - self.paused) > 0.001


def plain_cards(number: int) -> list[Card]:
    """Return cards of no particular model, with no memory to share."""
    return [Card(f"GPU-{i}", i, "card", readings=Readings()) for i in range(number)]


def play(
    rows: Sequence[Row],
    cards: Sequence[Card],
    policy: Policy,
    refused: Callable[[Row, str], object] = lambda row, cause: None,
) -> Iterator[Run]:
    """Yield each job as it starts, or as it ends if it is pausable, unless the policy refuses it.

    The planner learns a duration only when that job ends. Moving a job out always works.
    """
    pausing = Pausing(frozenset(card.uuid for card in cards), available_memory=LARGEST_SIZE)
    empty = _set_up(Snapshot(policy, Box(cpus=0, memory=LARGEST_SIZE), cards, pausing=pausing))
    jobs = (_job(empty, number, row, refused) for number, row in enumerate(rows, start=1))
    arrivals = deque(filter(None, jobs))

    def end_of(job: Job) -> float:
        assert job.attempt is not None
        return min(job.attempt.started_at + rows[job.id - 1].duration, job.deadline or inf)

    simulation = Simulation(empty, rows[0].submit, end_of)
    snapshot, quiet_since = simulation.snapshot, simulation.now
    loans: dict[int, dict[float, float]] = {}
    """For each pausable job that has started, when each of its loans began and ended."""
    while arrivals or snapshot.backlog.jobs or loans:
        event = min(simulation.next_event, arrivals[0].submitted_at if arrivals else inf)
        poll = simulation.now + max(_POLL, (simulation.now - quiet_since - 7 * DAY) / 8)
        then = min(event, poll) if snapshot.backlog.jobs and _has_free_card(snapshot) else event
        quiet_since = then if then == event else quiet_since
        for job in simulation.advance(then):
            snapshot.history.note_end(job)
            if job.id in loans:
                yield _run(rows[job.id - 1], job, simulation.now, loans.pop(job.id))
        while arrivals and arrivals[0].submitted_at <= then:
            simulation.submit(arrivals.popleft())
        if not loans and not _has_free_card(snapshot):
            continue
        for job, _ in simulation.plan():
            if job.options.pausable:
                loans[job.id] = {}
            else:
                yield _run(rows[job.id - 1], job, end_of(job), {})
        for job_id, own in loans.items():
            if (loan := snapshot.active[job_id].loan) and loan.lent_at is not None:
                own[loan.lent_at] = loan.until


def _run(row: Row, job: Job, end: float, loans: Mapping[float, float]) -> Run:
    assert job.attempt is not None
    cards = tuple(grant.device.index for grant in job.grants)
    size = sum(grant.fraction for grant in job.grants)
    start, paused = job.attempt.started_at, job.lending.paused_for
    return Run(row, start, end, cards, size, tuple(loans.items()), paused)


def _set_up(empty: Snapshot) -> Snapshot:
    """Return the snapshot after the cuts that the config asks for."""
    simulation = Simulation(empty, 0, lambda job: 0)
    while list(layout_cuts(simulation.snapshot)):
        simulation.plan()
    return simulation.snapshot


def _job(
    empty: Snapshot, number: int, row: Row, refused: Callable[[Row, str], object]
) -> Job | None:
    """Return the admitted job for a row of the trace, or None if it is refused."""
    request = row.request
    if not any(card.memory for card in empty.cards):
        request = replace(request, mig=None, gpu_mem=None, shared=False)
    draft = Job(
        id=number,
        kind=Kind.JOB,
        user=row.user,
        uid=0,
        name=row.name,
        command=(row.name,),
        request=request,
        submitted_at=row.submit,
        queued_at=row.submit,
        key="",
        options=Options(pausable=row.pausable),
    )
    try:
        return admit(empty, [draft], {}, row.submit)[0]
    except Refused as error:
        refused(row, str(error))
        return None


def _has_free_card(snapshot: Snapshot) -> bool:
    whole = (g.device for job in snapshot.active.values() for g in job.grants if not g.partial)
    return len({device.uuid for device in whole if device.profile is None}) < len(snapshot.cards)
