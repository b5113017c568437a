"""This builds the daemon's parts from the bottom up, and gives each the parts that it uses."""

from pathlib import Path

from gpud.daemon.actors.attempts import Attempts
from gpud.daemon.actors.cuts import Cuts
from gpud.daemon.actors.dispatch import Dispatch
from gpud.daemon.actors.evictions import Evictions
from gpud.daemon.actors.loan_notices import LoanNotices
from gpud.daemon.actors.loans import Loans
from gpud.daemon.actors.local_notices import LocalNotices
from gpud.daemon.actors.log_care import LogCare
from gpud.daemon.actors.logins import Logins
from gpud.daemon.actors.remote_notices import RemoteNotices
from gpud.daemon.actors.run_clients import RunClients
from gpud.daemon.actors.windows import Windows
from gpud.daemon.daemon import Daemon
from gpud.daemon.lab import joining
from gpud.daemon.lab.boxes import Boxes
from gpud.daemon.lab.claim_failures import ClaimFailures
from gpud.daemon.lab.claims import Claims, NoClaims
from gpud.daemon.lab.lab_state import LabState
from gpud.daemon.lab.mirror import Mirror
from gpud.daemon.lab.remote_jobs import NoRemoteJobs, RemoteJobs
from gpud.daemon.loop import Loop
from gpud.daemon.services import Services
from gpud.daemon.services.control import JobControl
from gpud.daemon.services.edits import JobEdits
from gpud.daemon.services.explanations import JobExplanations
from gpud.daemon.services.maintenance import Maintenance
from gpud.daemon.services.measurements import JobMeasurements
from gpud.daemon.services.notices import UserNotices
from gpud.daemon.services.other_boxes import OtherBoxes
from gpud.daemon.services.queries import JobQueries
from gpud.daemon.services.reports import Reports
from gpud.daemon.services.running_jobs import RunningJobs
from gpud.daemon.services.selftest import SelftestSupport
from gpud.daemon.services.status import Status
from gpud.daemon.services.submit import Submitter
from gpud.daemon.state.actor_state import ActorState
from gpud.daemon.state.database import Archive, Database
from gpud.daemon.state.job_processes import JobProcesses
from gpud.daemon.state.local_box import LocalBox, NoLabPart
from gpud.daemon.state.move_checks import MoveChecks
from gpud.daemon.state.pausability import Pausability
from gpud.daemon.state.recorder import Recorder
from gpud.daemon.state.settings import Settings
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.tasks import Tasks
from gpud.daemon.trigger import Trigger
from gpud.gpus.choose import choose_backend
from gpud.metrics.events import Events
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Job, Kind
from gpud.runner.processes import boot_id
from gpud.runner.runner import Runner


def build(
    settings: Settings,
    database: Database,
    runner: Runner,
    simulate: str | None = None,
    before_join: Archive | None = None,
    log_folder: Path | None = None,
) -> tuple[Daemon, Services]:
    """Return a daemon that has not been started, and its services."""
    tasks, trigger, state = Tasks(), Trigger(), ActorState()
    events = Events(lambda job: settings.policy.quick.is_quick(job))
    telemetry = _telemetry(settings, database, runner, state, simulate)
    moves = MoveChecks(database.folder, telemetry)
    pausability = Pausability(
        database.ledger, telemetry, runner, moves, settings, tasks, trigger, state
    )
    url = settings.secrets.database_url
    mirror = Mirror(database.host, error="the lab's database has not answered yet")
    usage = LabState(mirror, settings)
    lab_part = NoLabPart() if url is None else usage
    box = LocalBox(settings, database, telemetry, runner, state, pausability, lab_part)

    cuts = Cuts(telemetry, tasks, trigger, state)
    remote_notices = RemoteNotices(database, settings, tasks, events)
    local_notices = LocalNotices(database, settings, tasks, state, remote_notices)
    loan_notices = LoanNotices(local_notices, remote_notices, moves, tasks)
    loans = Loans(box, runner, telemetry, pausability, loan_notices, tasks, trigger, state)
    attempts = Attempts(runner, telemetry, loans, settings, tasks, trigger, state)
    logins = Logins(database, settings, telemetry, runner, local_notices, tasks, state)
    dispatch = Dispatch(
        database, telemetry, runner.spool, tasks, trigger, events, attempts, loans,
        RunClients(tasks, trigger, state), cuts, Evictions(settings, tasks),
        local_notices, remote_notices, Windows(box, local_notices, remote_notices), logins,
    )  # fmt: skip

    claims: Claims
    remote: RemoteJobs
    if url is None:
        claims, remote = NoClaims(database), NoRemoteJobs(database)
        boxes = Boxes(box, remote.mirror)
    else:
        # These bring in SQLAlchemy's code for PostgreSQL, which a box on its own does without.
        from gpud.daemon.lab.box_requests import IncomingRequests
        from gpud.daemon.lab.followups import Followups
        from gpud.daemon.lab.incoming import IncomingJobs
        from gpud.daemon.lab.lab import Lab
        from gpud.daemon.lab.outgoing import OutgoingJobs
        from gpud.daemon.lab.sync import Sync

        boxes = Boxes(box, mirror)
        heartbeat = settings.current.cluster.heartbeat
        me = joining.member(database.folder, database.host, database.install_id, heartbeat)
        sync = Sync(url, me, database, mirror, lambda: usage.box_status(box.view()))
        claims = lab = Lab(
            sync, usage, boxes,
            IncomingJobs(sync, box, database, trigger, usage.declined),
            Followups(sync, box, database.ledger, dispatch, trigger),
            ClaimFailures(usage.unclaimable, trigger, sync.contact_timeout),
            database, runner.spool, remote_notices, events, tasks, trigger,
        )  # fmt: skip
        sync.listeners += [lab.follow_mirror, local_notices.follow_mirror]
        remote = OutgoingJobs(sync, boxes, database.changed)

    processes = JobProcesses(box, runner)
    recorder = Recorder(database, box, state, processes, tasks)
    loop = Loop(trigger, box, dispatch, claims, state, recorder, events)
    telemetry.read_listeners += [trigger.wake, pausability.check_soon]
    telemetry.poll_listeners.append(recorder.record_poll)
    telemetry.health_listeners.append(remote_notices.report_health)
    database.clock_listeners += [loop.shift_clock, recorder.shift_clock, state.shift_clock]

    queries = JobQueries(database, remote, before_join, attempts.log_closed)
    explanations = JobExplanations(boxes, remote, runner)
    control = JobControl(box, boxes, remote, queries, dispatch, attempts, telemetry, trigger)
    edits = JobEdits(box, boxes, remote, queries, dispatch, database, runner, trigger)
    running = RunningJobs(boxes, remote, queries, runner)
    if url is not None:
        other_boxes = OtherBoxes(box, database, control, edits, running)
        sync.listeners.append(IncomingRequests(sync, tasks, other_boxes.serve).follow_mirror)
    services = Services(
        Submitter(
            box, boxes, remote, queries, dispatch, database, telemetry, runner,
            remote_notices.targets, trigger, log_folder,
        ),
        control,
        Maintenance(box, dispatch.windows, telemetry, trigger),
        edits,
        running,
        queries,
        explanations,
        Status(boxes, remote, telemetry, explanations, logins),
        Reports(box, remote, queries, database),
        JobMeasurements(box, queries, database, processes),
        UserNotices(local_notices, remote_notices),
        SelftestSupport(box, telemetry, cuts, events, moves, trigger),
    )  # fmt: skip

    async def unfinished_ids() -> list[int] | None:
        ids = list(await queries.unfinished())
        return ids if remote.mirror.error is None else None

    daemon = Daemon(
        settings, tasks, trigger, database, runner, telemetry, box, pausability, recorder, dispatch,
        claims, loop, LogCare(database, settings, state, local_notices, tasks, unfinished_ids),
    )  # fmt: skip
    return daemon, services


def _telemetry(
    settings: Settings, database: Database, runner: Runner, state: ActorState, simulate: str | None
) -> Telemetry:
    active, records = database.ledger.active, database.card_records

    def busy_grants() -> list[Grant]:
        jobs = (job for job in active.values() if job.kind is not Kind.RESERVATION)
        working = (job for job in jobs if job.id not in state.exited and job.loan is None)
        return [grant for job in working for grant in job.grants]

    def frozen_grants() -> list[Grant]:
        return [grant for job in active.values() if job.loan for grant in job.grants]

    def jobs_by_token() -> dict[str, Job]:
        return {job.attempt.token: job for job in active.values() if job.attempt}

    seen_since_boot = (record.card for record in records if record.boot_id == boot_id())
    cut_by_gpud = filter(settings.policy.mig.hands_over, seen_since_boot)
    timeout = settings.current.gpus.timeout
    backend = choose_backend(timeout, simulate, busy_grants, cut_by_gpud, frozen_grants)
    return Telemetry(backend, settings, runner.job_of, jobs_by_token, database.save_cards, records)
