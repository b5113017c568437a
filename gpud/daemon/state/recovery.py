"""At the start, make the records agree with the box if they are missing, damaged or out of date.

What is running is evidence too. Nothing may start twice, no card that is in use may be granted,
and no id may be given out again.
"""

import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpud.accounting.usage import interval_of
from gpud.daemon.state import found_loans, restore_mark
from gpud.daemon.state.database import Database
from gpud.daemon.state.ledger import Ledger
from gpud.model.cards.card import Card
from gpud.model.errors import StorageError
from gpud.model.formats.quantities import format_jobs, to_ranges
from gpud.model.jobs import lifecycle
from gpud.model.jobs.grant import overcommitted_devices
from gpud.model.jobs.job import Ending, Job, Kind
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import HELD_BY_RESTORE, State
from gpud.model.reason import Reason
from gpud.model.usage.records import Repair
from gpud.runner.folder import AttemptFolder
from gpud.runner.pausing import PauseState
from gpud.runner.rebuild import rebuild_job
from gpud.store.last_write import LastWrite

_RESTORED = "records_restored"


@dataclass
class Recovery:
    """This lists what the recovery did to the jobs."""

    running: list[Job] = field(default_factory=list)
    lost: list[Job] = field(default_factory=list)
    held: list[Job] = field(default_factory=list)
    untracked: list[AttemptFolder] = field(default_factory=list)


async def recover(
    database: Database,
    folders: Sequence[AttemptFolder],
    cards: Sequence[Card],
    pause_of: Callable[[Job], PauseState],
    half_life: float,
) -> Recovery:
    """Repair the records in one transaction, so that an interrupted start can repeat it."""
    ledger, done = database.ledger, Recovery()
    by_name = {folder.path.name: folder for folder in folders}
    known = {_folder_name(job) for job in ledger.active.values()}
    unknown = [folder for name, folder in by_name.items() if name not in known]
    backed_up_at = restore_mark.read(database.folder, database.now())
    if problem := _why_untrusted(database, unknown, backed_up_at):
        found = await _jobs_in(unknown, cards, database, done)
        expected = database.expected or LastWrite("", 0, 0)
        last_id = max([expected.last_id, *(folder.job_id for folder in unknown)])
        missing: list[Job] = []
        repair = Repair(expected.revision, last_id, missing)
        # The actors are not running yet. They take over from the repaired ledger.
        async with database.transaction(lambda changes: None, repair):
            for job in (ledger.jobs | _as_running(found, ledger)).values():
                if job.kind is not Kind.RESERVATION:
                    before, folder = job, by_name.get(_folder_name(job))
                    job = _corrected(job, folder, backed_up_at or database.now(), done)
                    # A job that was running in a backup had used its cards at least until then.
                    if backed_up_at and before.state.in_progress and not job.state.in_progress:
                        _charge(ledger, before, job.finished_at or backed_up_at, half_life)
                if job.id in found and job.state.in_progress:
                    done.running.append(job)
                if job.id in ledger.jobs:
                    ledger.put(job)
                else:
                    missing.append(job)
            active = ledger.active | {job.id: job for job in missing if job.state.in_progress}
            for job in found_loans.corrected(active, pause_of, ledger.boot, database.now()):
                if job.id in ledger.jobs:
                    ledger.put(job)
                else:
                    missing[missing.index(active[job.id])] = job
            _end_conflicts(ledger, database.now(), done)
            database.warning.write(_warning(problem, done))
        database.add_stored(missing)
        for untracked in done.untracked:
            untracked.mark_reported()
        restore_mark.remove(database.folder)
    elif paused := found_loans.corrected(ledger.active, pause_of, ledger.boot, database.now()):
        await _record(database, paused)
    await _keep_longer_limits(database, by_name)
    await database.mark_trusted()
    return done


def damaged_jobs(ledger: Ledger) -> list[int]:
    """Return the jobs that must fail because their record is damaged. Running ones are left."""
    return [
        job.id
        for job in ledger.jobs.values()
        if job.setback and job.setback.code == lifecycle.DAMAGED
        if job.state.waiting or job.kind is Kind.RESERVATION
    ]


def fail(damaged: Job, now: float) -> Job:
    assert damaged.setback is not None
    ending = Ending(State.FAILED, Reason("cannot_start", damaged.setback.text))
    return lifecycle.stop(replace(damaged, setback=None), ending, now)


async def _keep_longer_limits(database: Database, folders: Mapping[str, AttemptFolder]) -> None:
    """Record the time limit in a running job's order, if it is longer than the recorded one.

    Either the database is from before an extension, or a crash interrupted a change that was never
    confirmed. To apply the shorter limit could end the job at once.
    """
    longer = []
    for job in database.ledger.active.values():
        folder = folders.get(_folder_name(job))
        if folder and (told := folder.limit_beyond(job.request.time_limit)):
            limit = None if math.isinf(told) else told
            longer.append(replace(job, request=replace(job.request, time_limit=limit)))
    if longer:
        await _record(database, longer)


async def _record(database: Database, jobs: Sequence[Job]) -> None:
    """Store what supervisors know of their jobs. If that fails, they still act on it themselves."""
    with contextlib.suppress(StorageError):
        async with database.transaction(lambda changes: None) as ledger:
            for job in jobs:
                ledger.put(job)


def _charge(ledger: Ledger, job: Job, until: float, half_life: float) -> None:
    if interval := interval_of(job, until):
        ledger.charge(interval, half_life)


def _why_untrusted(
    database: Database, unknown: Sequence[AttemptFolder], backed_up_at: float | None
) -> str | None:
    """Return why the database cannot be trusted. A crash leaves only ended attempts' folders."""
    store, expected = database.store, database.expected
    if backed_up_at is not None:
        made = time.strftime("%Y-%m-%d %H:%M", time.localtime(backed_up_at))
        return f"gpud's records were restored from a backup of {made}."
    if database.found_empty and (expected or database.was_used_before):
        return "gpud's database was missing or empty when it started."
    if expected and expected.install_id != store.install_id:
        return "gpud's database is not the one that it last used."
    if expected and (store.revision < expected.revision or store.last_id < expected.last_id):
        return "gpud's database is older than the one that it last used, as after a restore."
    new = (folder for folder in unknown if not folder.was_reported())
    if any(folder.is_in_use() or folder.job_id > store.last_id for folder in new):
        return "gpud found jobs of which its database has no record, as after a restore."
    return None


async def _jobs_in(
    folders: Sequence[AttemptFolder], cards: Sequence[Card], database: Database, done: Recovery
) -> dict[int, Job]:
    """Rebuild jobs from folders. Of several attempts of one job, the running one counts."""
    found = {}
    recorded = await database.find([folder.job_id for folder in folders])
    for folder in sorted(folders, key=AttemptFolder.is_in_use):
        job, record = rebuild_job(folder, cards), recorded.get(folder.job_id)
        if job and (record is None or _is_same_job(record, job)):
            if folder.is_in_use() or _has_run(folder):
                found[job.id] = job
        elif folder.is_in_use():
            done.untracked.append(folder)
    return found


def _is_same_job(record: Job, found: Job) -> bool:
    return not record.state.final and (record.uid, record.command) == (found.uid, found.command)


def _has_run(folder: AttemptFolder) -> bool:
    outcome = folder.outcome(None)
    return outcome is not None and outcome.cause != "not_launched"


def _as_running(found: Mapping[int, Job], ledger: Ledger) -> dict[int, Job]:
    """Mark the jobs as running. The database's record, if it has one, says more than a folder."""
    running = {}
    for job in found.values():
        parent = job.parent if job.parent in ledger.active else None
        job = lifecycle.rebind(job, tuple(replace(grant, parent=parent) for grant in job.grants))
        record = replace(ledger.jobs.get(job.id, job), ending=None, held_by=None, blocked=False)
        running[job.id] = replace(record, state=State.RUNNING, attempt=job.attempt, parent=parent)
    return running


def _corrected(job: Job, folder: AttemptFolder | None, now: float, done: Recovery) -> Job:
    """Correct a job, which may have run, ended or been cancelled since the record was written."""
    if job.state.in_progress and not (folder and folder.is_in_use()):
        outcome = folder.outcome(None) if folder and _has_run(folder) else None
        job = lifecycle.finish(job, outcome or Outcome(now, cause=_RESTORED))
        if outcome is None:
            done.lost.append(job)
    if job.state is State.PENDING and job.kind is Kind.JOB:
        job = lifecycle.hold(job, HELD_BY_RESTORE)
        done.held.append(job)
    return job


def _end_conflicts(ledger: Ledger, now: float, done: Recovery) -> None:
    """End each reservation whose cards have since been given to a job outside it."""
    outside = {job.id: job.grants for job in done.running if job.parent is None}
    for job in [job for job in ledger.active.values() if job.kind is Kind.RESERVATION]:
        over = overcommitted_devices(outside | {job.id: job.grants})
        if any(grant.device.uuid in over for grant in job.grants):
            ledger.put(lifecycle.finish(job, Outcome(now, cause=_RESTORED)))
            done.lost.append(job)


def _folder_name(job: Job) -> str:
    return f"{job.id}-{job.attempt.token if job.attempt else ''}"


def _warning(problem: str, done: Recovery) -> str:
    def named(jobs: Sequence[Job]) -> str:
        return format_jobs(to_ranges([job.id for job in jobs]))[:200]

    sentences = [problem]
    if done.running:
        sentences.append(f"Found running, and added to the database: {named(done.running)}.")
    if done.lost:
        sentences.append(f"No longer running, and marked as lost: {named(done.lost)}.")
    if done.held:
        sentences.append(
            f"Held, in case they have run or were cancelled since: {named(done.held)}. "
            "Their owners decide with `gpud unhold` or `gpud cancel`. One that has ended since "
            "may fail after `gpud unhold`, and must then be submitted again."
        )
    if done.untracked:
        ids = format_jobs(to_ranges([folder.job_id for folder in done.untracked]))
        sentences.append(
            f"Running under an id that the database has for something else: {ids}. The queue "
            "does not hold their cards, so drain those cards until they end."
        )
    sentences.append(
        "Other jobs and reservations that are not in the database must be submitted again, "
        "and a reservation that has come back must be released again."
    )
    return " ".join(sentences)
