"""These functions write the text of each notice."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from gpud.model.cards.card import Card
from gpud.model.formats.quantities import count, format_duration, format_ids, format_size
from gpud.model.formats.times import format_when
from gpud.model.jobs import kernels
from gpud.model.jobs.endings import ENDING_PHRASES
from gpud.model.jobs.job import Change, Job, Kind
from gpud.model.jobs.notice import Event
from gpud.model.jobs.state import State
from gpud.model.planning.action import Warn, WarnOfMemory
from gpud.model.planning.window import Window
from gpud.model.sweep import FAIL_FAST, Sweep
from gpud.notices.late_starts import is_first_start

# The owner neither asked for these endings nor could foresee them.
_UNEXPECTED_ENDINGS = ("idle", "booking_missed", "over_gpu_mem", "maintenance")


def idle_warning(job: Job, warning: Warn) -> str:
    verb = "release" if job.kind is Kind.RESERVATION else "cancel"
    text = (
        f"{_title(job)} has left its cards idle for {format_duration(warning.idle_for)}, "
        "and a job is waiting for them."
    )
    if warning.ends_in is None:
        return f"{text} If it is stuck or done, run `gpud {verb} {job.id}` to free them."
    return f"{text} It will be ended in {format_duration(warning.ends_in)} unless it uses them."


def memory_warning(job: Job, warning: WarnOfMemory) -> str:
    used, share = format_size(warning.used), format_size(job.grants[0].memory)
    if not warning.stoppable:
        return (
            f"With what you started by hand, you use {used} of a shared card, but {job.kind} "
            f"{job.id} has a share of only {share}. gpud does not stop such a process, but it can "
            "make other jobs on the card fail. Please end it."
        )
    return (
        f"{_title(job)} uses {used} of a shared card, but its share is only {share}. It will be "
        f"stopped if another job on the card could run out of memory. Next time, {warning.advice}."
    )


def lapse_warning(job: Job, left: float) -> str:
    advice = f"To keep it for another hour, run `gpud extend {job.id} 1h`."
    return f"{_title(job)} ends in {format_duration(left)}. {advice}"


def window_warning(job: Job, window: Window) -> str:
    """Return the notice for a job that may still be there when a maintenance window begins."""
    text = f"{_title(job)} may not end before {_maintenance(window)}."
    if job.kind is Kind.RESERVATION:
        return f"{text} During the maintenance, no job starts on its cards."
    cause = "It will be stopped then"
    if not window.stop:
        cause = f"{'The reboot' if window.until_reboot else 'An admin'} may stop it"
    if job.survives_window and (window.stop or window.until_reboot):
        return f"{text} {cause}, and it is then queued again."
    return f"{text} {cause}, so make sure that it saves its work."


def window_lifted(job: Job) -> str:
    return f"{_title(job)} is no longer affected by maintenance."


def window_change(window: Window | None) -> str:
    """Return what an admin did, for the daemon's log."""
    return f"announced {_maintenance(window)}" if window else "withdrew the maintenance window"


def early_reboot(window: Window) -> str:
    return (
        f"The box has rebooted long before {_maintenance(window)}, which is therefore still "
        "planned. If the work is done, run `sudo gpud undrain --window`."
    )


def late_reboot(window: Window) -> str:
    return (
        f"The box has not rebooted since {_maintenance(window)} began, so jobs still wait. "
        "Reboot it, or run `sudo gpud undrain --window`."
    )


def unexpected_change(change: Change) -> str | None:
    """Return the notice that the owner gets for this change even without --notify, if any."""
    job = change.after
    reason = job.ending.reason if job.ending and change.before.ending is None else None
    if reason is not None and reason.code in _UNEXPECTED_ENDINGS:
        verb = "will be queued again" if job.being_preempted else "was ended"
        return f"{_title(job)} {verb}: {reason.text}."
    return _held_sweep(change)


def milestone(change: Change) -> tuple[Event, str] | None:
    """Return the notice that a change sends to targets. A sweep sends one summary at its end."""
    job = change.after
    if held := _held_sweep(change):
        return Event.FAILED, held
    reservation = job.kind is Kind.RESERVATION
    if reservation and job.state is State.RUNNING and change.before.state.waiting:
        length = format_duration(job.running_time(job.deadline or 0))
        return Event.GRANTED, f"{_title(job)} has {_cards(job)} for {length}."
    if not job.state.final or job.sweep is not None:
        return None
    phrase, cause = "ended" if reservation else ENDING_PHRASES[job.state], ""
    reason = job.ending.reason if job.ending else None
    if reason is not None and reason.code == "cancelled":
        phrase = f"was {reason.text}"
    elif reason is not None and reason.code != "time_limit":
        cause = f": {reason.text}"
    if job.attempt is not None and job.finished_at is not None:
        phrase += f" after {format_duration(job.running_time(job.finished_at))}"
    if job.restarts:
        phrase += f", at attempt {job.restarts + 1}"
    event = Event.FAILED if job.state.bad and not reservation else Event.ENDED
    return event, f"{_title(job)} {phrase}{cause}."


def late_start(job: Job) -> str:
    """Return the notice for a job that has had to wait, or for the first such job of a sweep."""
    assert job.attempt is not None
    waited = format_duration(job.attempt.started_at - job.submitted_at)
    if job.sweep and job.sweep.last > job.sweep.first:
        return f"Sweep {job.sweep.first}-{job.sweep.last} has started, after waiting {waited}."
    place = [_cards(job), job.away.host if job.away else None]
    where = f" on {' of '.join(filter(None, place))}" if any(place) else ""
    return f"{_title(job)} has started{where}, after waiting {waited}."


def notebooks_turn(change: Change) -> str | None:
    """Return the notice for a kernel that has got its cards too late to start with them."""
    job = change.after
    if not (is_first_start(change) and kernels.is_late(job)):
        return None
    hold = format_duration(min(kernels.HOLD, job.request.time_limit or kernels.HOLD))
    return (
        f"{_title(job)} is a notebook's kernel, and its turn has come. If the notebook still has "
        f"no card, restart its kernel within {hold}."
    )


def sweep_summary(sweep: Sweep, states: Mapping[State, int]) -> tuple[Event, str]:
    """Return the notice for a sweep whose last job has ended."""
    ids = f"{sweep.first}-{sweep.last}"
    tally = ", ".join(f"{states[s]:,} {s}" for s in State if s.final and states.get(s))
    text = f"Sweep {ids} is over: {tally}."
    if any(state.bad for state in states):
        return (
            Event.FAILED,
            f"{text} To try the failed jobs again, run `gpud rerun --failed {ids}`.",
        )
    return Event.ENDED, text


def health_changes(cards: Iterable[Card]) -> Iterator[tuple[str, list[Card]]]:
    """Yield a notice for each group of cards whose health changed in the same way."""
    alike: defaultdict[str, list[Card]] = defaultdict(list)
    for card in cards:
        alike[f"out of service: {card.fault.text}" if card.fault else "healthy again"].append(card)
    for text, own in alike.items():
        ids = format_ids(card.index for card in own)
        yield f"{f'Card {ids} is' if len(own) == 1 else f'Cards {ids} are'} {text}.", own


def _held_sweep(change: Change) -> str | None:
    job = change.after
    if not (job.sweep and job.held_by == FAIL_FAST and change.before.held_by is None):
        return None
    ids = f"{job.sweep.first}-{job.sweep.last}"
    failures = count(job.sweep.fail_fast or 0, "failure")
    return f"The rest of sweep {ids} is held after {failures}. To go on, run `gpud unhold {ids}`."


def _maintenance(window: Window) -> str:
    note = f" ({window.note})" if window.note else ""
    return f"the maintenance at {format_when(window.start)}{note}"


def _cards(job: Job) -> str:
    if len(job.grants) > 1 and not job.request.shared:
        return f"cards {format_ids(grant.device.index for grant in job.grants)}"
    return " and ".join(grant.describe() for grant in job.grants)


def _title(job: Job) -> str:
    return f"{job.kind.capitalize()} {job.id}" + ("" if job.name == job.kind else f" ({job.name})")
