"""This module turns a submit or a rerun into jobs. A draft is a job that has no id yet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpud.model.cards.process import ProcessId
from gpud.model.formats.quantities import Ranges, from_ranges, to_ranges
from gpud.model.formats.text import printable
from gpud.model.jobs import lifecycle, log_paths
from gpud.model.jobs.job import Booking, Job, Kind, User
from gpud.model.jobs.naming import MAX_NAME, default_name
from gpud.model.options import Options
from gpud.model.request import changed
from gpud.model.submission import Rerun, Submission, check_together
from gpud.model.sweep import Sweep, Task


def from_submission(
    submission: Submission, user: User, caller: ProcessId | None, now: float, host: str
) -> Iterator[Job]:
    """Yield a draft for each job that the submission asks for. `host` is this box's name."""
    for draft in _drafts(submission, user, caller, now):
        yield _with_logs_filled_in(draft, host) if draft.log or draft.options.error_log else draft


def _drafts(
    submission: Submission, user: User, caller: ProcessId | None, now: float
) -> Iterator[Job]:
    name = submission.name or (default_name(submission.command) if submission.command else None)
    draft = Job(
        id=0,
        kind=submission.kind,
        user=user.name,
        uid=user.uid,
        name=printable(name or str(submission.kind)),
        request=submission.request,
        submitted_at=now,
        queued_at=submission.options.not_before(now),
        key=submission.key,
        command=submission.command,
        cwd=submission.context.cwd if submission.context else None,
        log=submission.output,
        private_log=submission.output is None,
        parent=submission.reservation,
        caller=caller if submission.kind is Kind.RUN else None,
        options=submission.options,
        booking=None if submission.start is None else Booking(submission.start),
    )
    if submission.options.slurm and submission.options.slurm.hold:
        draft = lifecycle.hold(draft, user.name)
    spread = submission.sweep
    if spread is None:
        yield draft
        return
    draft = replace(draft, sweep=Sweep(0, spread.size - 1, spread.at_once, spread.fail_fast))
    if spread.lines:
        for index, line in enumerate(spread.lines):
            command = (*submission.command, line)
            own_name = printable(submission.name or default_name(command[-3:]))
            yield replace(draft, task=Task(index), command=command, name=own_name)
        return
    yield from (_for_task(draft, task) for task in spread.tasks())


def from_rerun(originals: Sequence[Job], rerun: Rerun, now: float) -> Iterator[Job]:
    """Yield a draft that repeats each original. Several drafts become one sweep.

    Their `id` and `after` still have the old ids, which `numbered` replaces.
    """
    sweeps = {job.sweep for job in originals if job.sweep}
    at_once = min(filter(None, (old.at_once for old in sweeps)), default=None)
    fail_fast = min(filter(None, (old.fail_fast for old in sweeps)), default=None)
    sweep = Sweep(0, len(originals) - 1, at_once, fail_fast) if len(originals) > 1 else None
    restated: dict[tuple[Options, str | None], Options] = {}
    for job in originals:
        if (job.options, job.cwd) not in restated:
            restated[job.options, job.cwd] = _options_of_rerun(job, rerun)
        request = changed(job.request, rerun.request) if rerun.request else job.request
        check_together(request, job.options, job.parent)
        yield Job(
            id=job.id,
            kind=job.kind,
            user=job.user,
            uid=job.uid,
            name=job.name,
            request=request,
            submitted_at=now,
            queued_at=now,
            key=rerun.key,
            command=job.command,
            cwd=job.cwd,
            log=None if job.private_log or not job.log else log_paths.escape(job.log),
            private_log=job.private_log,
            parent=job.parent,
            options=restated[job.options, job.cwd],
            rerun_of=job.id,
            sweep=sweep,
            task=job.task,
        )


def numbered(
    drafts: Sequence[Job], first: int, logs: str | None = None, spool: str | None = None
) -> list[Job]:
    """Return the drafts as jobs with consecutive ids.

    A job that has no log gets one in the folder `logs`.
    """
    sweep = drafts[0].sweep and replace(drafts[0].sweep, first=first, last=first + len(drafts) - 1)
    jobs = [
        replace(
            draft,
            id=job_id,
            key=draft.key if job_id == first else f"{draft.key}.{job_id}",
            log=log_paths.with_ids(draft.log, job_id, first)
            if draft.log
            else (logs and f"{logs}/{job_id}.log"),
            options=_with_error_log(draft.options, log_paths.with_ids, job_id, first),
            spool=spool,
            sweep=sweep,
        )
        for job_id, draft in enumerate(drafts, start=first)
    ]
    copies = {draft.id: job.id for draft, job in zip(drafts, jobs, strict=True) if draft.id}
    return _with_new_dependencies(jobs, copies) if copies else jobs


def _options_of_rerun(job: Job, rerun: Rerun) -> Options:
    old = job.options
    code = old.code if old.snapshot else rerun.code.get(job.cwd or "")
    programs = tuple(filter(None, (rerun.programs.get(path, path) for path in old.programs)))
    # A rerun writes to the same files, and must not erase what the original wrote.
    slurm = old.slurm and replace(old.slurm, truncate=False, hold=False)
    new = replace(old, code=code, programs=programs, start=None, slurm=slurm)
    return _with_error_log(new, log_paths.escape)


def _for_task(draft: Job, task: Task) -> Job:
    if draft.options.slurm and draft.options.slurm.by_sbatch:
        return replace(draft, task=task)
    return replace(
        draft,
        task=task,
        name=printable(task.fill(draft.name)[:MAX_NAME]) if "{" in draft.name else draft.name,
        command=tuple(map(task.fill, draft.command)),
    )


def _with_logs_filled_in(draft: Job, host: str) -> Job:
    host = draft.options.host or host
    facts = log_paths.Facts(draft.cwd or "/", draft.name, draft.user, host, draft.task)
    log = draft.log and log_paths.with_facts(draft.log, facts)
    options = _with_error_log(draft.options, log_paths.with_facts, facts)
    return replace(draft, log=log, options=options)


def _with_error_log(options: Options, fill: Callable[..., str], *values: object) -> Options:
    """Return the options with `fill` applied to the path of their error file, if they have one."""
    if options.slurm is None or options.slurm.error is None:
        return options
    return replace(options, slurm=replace(options.slurm, error=fill(options.slurm.error, *values)))


def _with_new_dependencies(jobs: list[Job], copies: dict[int, int]) -> list[Job]:
    """Point each job's `after` at the new ids.

    Jobs that are rerun together keep their order, and wait for no other job.
    """

    def restate(old: Ranges) -> Ranges:
        return to_ranges(copies[job_id] for job_id in from_ranges(old) if job_id in copies)

    restated = {
        old: replace(old, after=restate(old.after), after_any=restate(old.after_any))
        for old in {job.options for job in jobs}
    }
    return [
        replace(job, options=options, blocked=bool(options.dependencies.all))
        for job in jobs
        for options in [restated[job.options]]
    ]
