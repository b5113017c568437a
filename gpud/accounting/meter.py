"""This module adds polls up into spans.

Time held comes from the ledger, so none of it is lost across a restart.
"""

import secrets
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpud.accounting.histories import Histories
from gpud.accounting.loads import held_load, loads
from gpud.model.cards.card import Card, Device
from gpud.model.formats.quantities import HOUR
from gpud.model.jobs.job import Change, Job
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.view import Metered
from gpud.model.usage.history import UsageHistory
from gpud.model.usage.span import HolderKind, Load, Span, UserTotals

_MAX_SPAN = HOUR
_HISTORY_POLLS = 60
_HELD = (HolderKind.GRANTED, HolderKind.INSIDE)
_NO_CARD = Device("", "", -1, "", 0)

_Key = tuple[str, str]


class Meter:
    """A Meter keeps the open span of each holder on each card, and each user's running totals."""

    def __init__(
        self, earlier: Iterable[Span] = (), histories: Mapping[int, UsageHistory] | None = None
    ) -> None:
        """Continue from the stored spans and histories of the jobs that have not finished."""
        self.histories = Histories(histories or {})
        self._open = {_key(span): span for span in sorted(earlier, key=lambda span: span.end)}
        self._closed: dict[str, Span] = {}
        """The spans that have ended and are not saved yet."""
        self._polled_at: float | None = None
        self._joules: dict[str, float | None] = {}
        self._loads: Sequence[Load] = ()
        self._tallies: defaultdict[str, UserTotals] = defaultdict(UserTotals)
        self._job_energy: dict[_Key, float] = {}
        self._full_seconds = 0.0
        self._history: dict[str, deque[float | None]] = {}
        """Each card's utilisation at its last polls."""

    @property
    def unsaved(self) -> list[Span]:
        return [*self._closed.values(), *self._open.values()]

    def reading(self) -> Metered:
        return Metered(
            self._loads, self._tallies, self._job_energy, self._full_seconds, self._history
        )

    def mark_saved(self, spans: Iterable[Span]) -> None:
        for span in spans:
            if self._closed.get(span.id) is span:
                del self._closed[span.id]

    def note(
        self, snapshot: Snapshot, now: float, longest_gap: float, over: Collection[int] = ()
    ) -> None:
        """Record a poll. It stands for the time since the last, unless that exceeds `longest_gap`.

        The jobs that are `over` have ended, though the ledger does not say so yet.
        """
        passed = 0 if self._polled_at is None else now - self._polled_at
        passed = passed if 0 < passed <= longest_gap else 0.0
        self._polled_at = now
        self._loads = loads(snapshot)
        parts = _held_fractions(self._loads)
        present = [*self._loads, *_free_loads(snapshot, parts)]
        busy = {load.device.card_uuid for load in self._loads}
        joules = {card.uuid: self._energy(card, passed) for card in snapshot.cards}
        before, self._open = self._open, {}
        for load in present:
            job = snapshot.active.get(load.job_id or 0)
            start = running_since(job) if job and job.attempt else now - passed
            span = before.pop(_load_key(load), None)
            if job and span and _is_from_before_a_pause(span, job):
                span = None
            if load.job_id in over:
                self._open |= {_key(span): span} if span else {}
                continue
            card = load.device.card_uuid
            energy = joules.get(card)
            if energy and card in busy:
                energy *= 0 if load.tenure is HolderKind.FREE else load.fraction / parts[card]
            self._add(self._continued(span, load, start, passed), load, now, passed, energy)
        self._closed |= {span.id: span for span in before.values()}
        paused = {job.attempt.token for job in snapshot.active.values() if job.attempt and job.loan}
        self._job_energy = {
            key: used
            for key, used in self._job_energy.items()
            if key in self._open or key[0] in paused
        }
        self._record_history(snapshot.cards)
        running = (load for load in self._loads if load.job_id not in over)
        self.histories.note(running, snapshot.active, now, passed, longest_gap)

    def closing(self, changes: Iterable[Change], now: float) -> list[Span]:
        """Return the last spans of the attempts that these changes end or pause, to store too."""
        found = []
        for change in changes:
            job, after = change.before, change.after
            if job.loan and after.state.final and running_since(after) < (after.finished_at or 0):
                job = after  # It resumed and ended while no daemon was running.
            elif not job.state.in_progress or job.loan:
                continue
            if after.loan:
                end = after.loan.since
            elif after.state.in_progress:
                continue
            else:
                end = after.finished_at or (
                    after.queued_at if after.restarts > job.restarts else now
                )
            for load in (held_load(job, grant) for grant in job.grants):
                span = self._open.get(_load_key(load))
                if span is None or _is_from_before_a_pause(span, job):
                    span = begin_span(load, running_since(job))
                found.append(replace(span, end=max(end, span.start)))
        return found

    def forget(self, stored: Iterable[Span]) -> None:
        """Drop the open spans of attempts whose last spans have been stored."""
        if not (over := {_key(span) for span in stored}):
            return
        self._open = {key: span for key, span in self._open.items() if key not in over}
        self._loads = [load for load in self._loads if _load_key(load) not in over]

    def shift_clock(self, step: float) -> None:
        if not step:
            return
        self._polled_at = self._polled_at and self._polled_at + step
        self._open = {key: _shifted(span, step) for key, span in self._open.items()}
        self._closed |= {
            span.id: _shifted(span, step)
            for span in self._closed.values()
            if span.tenure in _HELD and _key(span) in self._open
        }

    def _continued(self, span: Span | None, load: Load, start: float, passed: float) -> Span:
        """Return the span that the load adds to: the open one, or a new one if that must end."""
        if span is None:
            return begin_span(load, start)
        # Who else was on a card while nobody watched is not known.
        broken = not passed and span.tenure not in _HELD
        if broken or span.fraction != load.fraction or span.end - span.start >= _MAX_SPAN:
            self._closed[span.id] = span
            return begin_span(load, start if broken else span.end)
        return span

    def _add(self, span: Span, load: Load, now: float, passed: float, energy: float | None) -> None:
        watched = min(passed, max(now - span.end, 0))
        rated = 0 if load.utilization is None else watched
        peaks = [size for size in (span.peak_memory, load.memory) if size is not None]
        self._open[_key(span)] = replace(
            span,
            end=max(now, span.start),
            idle=span.idle + watched * load.idle,
            rated=span.rated + rated,
            busy=span.busy + rated * (load.utilization or 0),
            energy=span.energy if energy is None else (span.energy or 0) + energy,
            peak_memory=max(peaks, default=None),
        )
        if load.tenure in _HELD and energy is not None:
            self._job_energy[_key(span)] = self._job_energy.get(_key(span), 0) + energy
        self._full_seconds += watched * (load.tenure is HolderKind.FULL)
        if load.user is not None and load.tenure is not HolderKind.INSIDE:
            tally, seconds = self._tallies[load.user], watched * load.fraction
            tally.energy += energy or 0
            if load.tenure is HolderKind.OUTSIDE:
                tally.outside += seconds
            else:
                tally.held += seconds
                tally.idle += seconds * load.idle

    def _energy(self, card: Card, passed: float) -> float | None:
        """Return the joules that the card has used since the last poll, if that is known."""
        last = self._joules.get(card.uuid)
        counter = self._joules[card.uuid] = card.readings.energy if card.readings else None
        if not passed or card.readings is None:
            return None
        if counter is not None and last is not None and counter >= last:
            return counter - last
        return card.readings.power and card.readings.power * passed

    def _record_history(self, cards: Sequence[Card]) -> None:
        self._history = {
            card.uuid: self._history.get(card.uuid, deque(maxlen=_HISTORY_POLLS)) for card in cards
        }
        for card in cards:
            self._history[card.uuid].append(card.utilization)


def _key(span: Span) -> _Key:
    return span.holder, span.card_uuid


def _load_key(load: Load) -> _Key:
    return load.holder, load.device.card_uuid


def _shifted(span: Span, step: float) -> Span:
    return replace(span, start=span.start + step, end=span.end + step)


def running_since(job: Job) -> float:
    """Return when the job last started or resumed."""
    assert job.attempt is not None
    return job.lending.resumed_at or job.attempt.started_at


def _is_from_before_a_pause(span: Span, job: Job) -> bool:
    """Return whether the span was stored at a pause, and is open only as a restart read it."""
    return span.start < (job.lending.resumed_at or 0)


def begin_span(load: Load, start: float) -> Span:
    who = load.tenure, load.holder, load.user, load.job_id
    where = load.device.card_uuid, load.device.index, load.device.model, load.fraction
    return Span(secrets.token_hex(8), *who, *where, start, start)


def _held_fractions(taken: Iterable[Load]) -> Mapping[str, float]:
    """Return how much of each card is held. A job inside a reservation adds nothing to that."""
    held: defaultdict[str, float] = defaultdict(float)
    for load in taken:
        if load.tenure is not HolderKind.INSIDE:
            held[load.device.card_uuid] += load.fraction
    return held


def _free_loads(snapshot: Snapshot, busy: Mapping[str, float]) -> Iterator[Load]:
    """Yield what is free of each card, and a FULL load if all are busy while a job waits."""
    readable = [card for card in snapshot.cards if card.readings]
    for card in readable:
        if (left := round(1 - busy.get(card.uuid, 0), 6)) > 0:
            whole = Device(card.uuid, card.uuid, card.index, card.name, 0)
            yield Load(HolderKind.FREE, "", whole, left)
    empty = [card for card in readable if card.uuid not in busy]
    waiting = any(
        line.shape.gpus and line.parent is None and not line.preemptible
        for line in snapshot.backlog.queues
    )
    none_usable = all(card.out_of_service or snapshot.policy.is_for_display(card) for card in empty)
    if waiting and busy and none_usable:
        yield Load(HolderKind.FULL, "", _NO_CARD, 1.0)
