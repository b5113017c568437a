"""Admission refuses at once a job that could never start, and says what the box does have."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpud.model.cards.card import Device, nominal_memory
from gpud.model.errors import BadInput, Forbidden, OverLimit, Refused
from gpud.model.formats.quantities import count, format_duration, format_ids, format_size
from gpud.model.formats.times import format_when
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import MAX_COMMAND_BYTES, Job, Kind
from gpud.model.jobs.state import State
from gpud.model.options import Preemption
from gpud.model.planning.backlog import QueueKey
from gpud.model.planning.policy import Policy, Quota, barred
from gpud.model.planning.snapshot import Snapshot
from gpud.model.request import Request
from gpud.scheduling.bookings import admission
from gpud.scheduling.quick.kept import kept_cards, without_kept
from gpud.scheduling.resources.default_memory import with_default
from gpud.scheduling.resources.limits import describe_cap, host_memory_for_cards
from gpud.scheduling.resources.matching import candidates, inside, suits
from gpud.scheduling.resources.power import least_watts
from gpud.scheduling.resources.slices import all_devices, as_planned, in_mig_mode

# Every pass visits every queue, so one user must not be able to make thousands.
MAX_QUEUES = 200


def admit(
    snapshot: Snapshot, drafts: Sequence[Job], parents: Mapping[int, Job], now: float
) -> list[Job]:
    """Return one user's new jobs with the policy's defaults filled in, or raise a refusal.

    `parents` has the reservations that the jobs name with --in.
    """
    check_backlog(snapshot, drafts[0].user, len(drafts))
    admitted = apply_policy(snapshot, drafts, parents, now)
    check_queue_count(snapshot, admitted)
    check_services(snapshot, admitted)
    return admitted


def apply_policy(
    snapshot: Snapshot, drafts: Sequence[Job], parents: Mapping[int, Job], now: float
) -> list[Job]:
    """Do what `admit` does, but without the limits on how much their owner has queued."""
    checked: dict[tuple[object, ...], Job] = {}
    admitted = []
    for draft in drafts:
        given = draft.options
        stop = given.preemption, given.grace, given.warn, given.requeue
        kind = draft.request, stop, given.service, draft.parent
        if kind not in checked:
            parent = None if draft.parent is None else parents[draft.parent]
            asked = replace(draft, request=draft.request.as_asked)
            checked[kind] = with_default(snapshot, _admit(snapshot, asked, parent, now), parent)
            check_stop(snapshot.policy, checked[kind])
        admitted.append(_filled_in_like(checked[kind], draft))
    return admitted


def substitute_slice(snapshot: Snapshot, job: Job) -> str | None:
    """Return the profile of the slice that the job will get in place of a whole card, if any."""
    request = job.request
    asks_for_card = request.gpus == 1 and not (request.mig or request.shared or job.parent)
    groups = candidates(all_devices(as_planned(snapshot)), request) if asks_for_card else []
    return groups[0][0].profile if groups else None


def check_not_barred(policy: Policy, user: str) -> None:
    if (quota := policy.quota(user)).barred:
        until = f" until {format_when(quota.until)}" if quota.until else ""
        raise Forbidden(f"{barred(user).text}{until}\nTo use gpud here again, ask an admin")


def check_backlog(snapshot: Snapshot, user: str, more: int) -> None:
    waiting, most = snapshot.backlog.queue_sizes[user].total(), snapshot.policy.waiting_jobs
    if waiting + more > most:
        raise OverLimit(
            f"you have {count(waiting, 'job')} waiting, and {more:,} more would be over the limit "
            f"of {most:,}: wait for some to start, or ask an admin to raise [limits] waiting_jobs"
        )


def check_commands(size: int) -> None:
    """Refuse if the commands of one user's unfinished jobs, new ones included, are too large."""
    if size > MAX_COMMAND_BYTES:
        raise OverLimit(
            "the commands of your unfinished jobs would be over the limit of "
            f"{format_size(MAX_COMMAND_BYTES)} in all: put long lists of arguments in a file"
        )


def check_services(snapshot: Snapshot, drafts: Sequence[Job]) -> None:
    if new := sum(job.options.service for job in drafts):
        live = (
            *snapshot.active.values(),
            *snapshot.backlog.jobs.values(),
            *snapshot.lasting_elsewhere,
        )
        own = {job.id for job in live if job.options.service and job.user == drafts[0].user}
        if new + len(own) > (most := snapshot.policy.services):
            raise OverLimit(
                f"you may have {count(most, 'service')} at most: "
                "an admin can raise [limits] services"
            )


def check_time(quota: Quota, time_limit: float | None) -> None:
    if quota.max_time is not None and (time_limit or 0) > quota.max_time:
        raise OverLimit(
            f"you may hold cards for at most {format_duration(quota.max_time)} at a time: "
            "give a shorter --time, or ask an admin to raise max_time"
        )


def check_stop(policy: Policy, job: Job) -> None:
    """Refuse a --grace, --warn or --requeue that does not suit the job or the box."""
    options, limit = job.options, job.request.time_limit
    _check_grace(policy, options.grace or 0)
    if job.parent is not None and (options.grace or 0) > policy.kill_grace:
        raise OverLimit(
            f"in a reservation, --grace can be {format_duration(policy.kill_grace)} at most, "
            "because the next booking may begin when the reservation ends"
        )
    if limit is None and (options.warn or options.requeue):
        flag = "--warn" if options.warn else "--requeue"
        raise BadInput(f"a job with {flag} needs a time limit: give it a --time")
    if limit is not None and (options.warn or 0) >= limit:
        raise BadInput(
            f"--warn {format_duration(options.warn or 0)} is the time before the limit at which "
            f"the job is warned, so it must be shorter than the limit of {format_duration(limit)}"
        )


def _admit(snapshot: Snapshot, job: Job, parent: Job | None, now: float) -> Job:
    """Check one job, and return it with the policy's defaults filled in."""
    quota, request = snapshot.policy.quota(job.user), job.request
    check_not_barred(snapshot.policy, job.user)
    _check_host(snapshot, request)
    if parent is not None:
        _check_parent(job, parent)
        _check_inside(snapshot, request, parent)
        return job
    _check_power(snapshot, request, _check_cards(snapshot, request))
    _check_caps(quota, job)
    if job.options.preemption is not None:
        preemption = _with_grace(snapshot.policy, job.options.preemption)
        return replace(job, options=replace(job.options, preemption=preemption))
    _check_kept(snapshot, job, request.time_limit or quota.default_time)
    if job.options.service:
        return job
    check_time(quota, request.time_limit)
    if job.booking is not None:
        return admission.book(snapshot, job, now)
    return replace(
        job, request=replace(request, time_limit=request.time_limit or quota.default_time)
    )


def _filled_in_like(checked: Job, draft: Job) -> Job:
    """Return the draft with what admission filled in for another job that asked for the same."""
    options = draft.options
    if options.preemption != checked.options.preemption:
        options = replace(options, preemption=checked.options.preemption)
    if (checked.request, checked.booking, options) == (draft.request, draft.booking, draft.options):
        return draft
    return replace(draft, request=checked.request, booking=checked.booking, options=options)


def _check_kept(snapshot: Snapshot, job: Job, time_limit: float | None) -> None:
    """Refuse a long job that would need a kept card only because it names its cards."""
    request, terms = job.request, snapshot.policy.quick
    timed = replace(job, request=replace(request, time_limit=time_limit))
    is_quick = terms.is_quick(timed) and not job.options.service
    if not terms.cards or not (request.cards or request.uuid) or is_quick:
        return
    kept, devices = kept_cards(snapshot), all_devices(snapshot)

    def fits_the_rest(request: Request) -> bool:
        return bool(without_kept(snapshot, candidates(devices, request), request.gpus, kept))

    named = [d for d in devices if d.uuid in kept and suits(d, request)]
    if (
        named
        and not fits_the_rest(request)
        and fits_the_rest(replace(request, cards=(), uuid=None))
    ):
        raise Refused(
            f"{named[0].describe()} is kept for jobs with --time {format_duration(terms.max_time)} "
            "or less: choose another card"
        )


def _with_grace(policy: Policy, preemption: Preemption) -> Preemption:
    longest = policy.preemptible.max_grace
    if preemption.grace is None:
        return replace(preemption, grace=min(policy.kill_grace, longest))
    _check_grace(policy, preemption.grace)
    return preemption


def _check_grace(policy: Policy, grace: float) -> None:
    if grace > (longest := policy.preemptible.max_grace):
        raise OverLimit(
            f"--grace can be {format_duration(longest)} at most, because another job must wait "
            "that long: give a shorter one, or ask an admin to raise [preemptible] max_grace"
        )


def check_queue_count(
    snapshot: Snapshot, jobs: Sequence[Job], replacing: Sequence[Job] = ()
) -> None:
    staying = snapshot.backlog.queue_sizes[jobs[0].user] - Counter(map(QueueKey.of, replacing))
    if len({*staying, *map(QueueKey.of, jobs)}) > MAX_QUEUES:
        raise OverLimit(
            f"you would have more than {MAX_QUEUES} different requests or sweeps waiting, which is "
            "the limit: use fewer values of --gpu-mem, --mem, --priority and --start"
        )


def _check_host(snapshot: Snapshot, request: Request) -> None:
    box = snapshot.box
    if request.cpus and request.cpus > box.cpus:
        raise Refused(f"--cpus {request.cpus} is too many: the box has {box.cpus} CPUs")
    if request.mem and request.mem > box.memory:
        asked, there = format_size(request.mem), format_size(box.memory)
        raise Refused(f"--mem {asked} is too much: the box has {there} of host memory")
    if (request.mem or 0) + host_memory_for_cards(snapshot, request) > box.memory:
        raise Refused(
            "--gpu-mem and --mem add up to too much: the card has no memory of its own, so both "
            f"come out of the box's {format_size(box.memory)}"
        )


def _check_cards(snapshot: Snapshot, request: Request) -> list[list[Device]]:
    """Return the groups of devices that could run the request, or refuse if there is none."""
    cards = snapshot.cards
    indices = sorted(card.index for card in cards)
    if unknown := [index for index in request.cards if index not in indices]:
        raise Refused(f"there is no card {unknown[0]}: the box has {', '.join(map(str, indices))}")
    planned = as_planned(snapshot)
    devices = all_devices(planned)
    if (groups := candidates(devices, request)) or request.gpus == 0:
        return groups
    is_managed = snapshot.policy.mig.hands_over
    if request.mig and (unread := [c.index for c in cards if is_managed(c) and not c.profiles]):
        raise Refused(
            f"gpud cannot tell which slices card {format_ids(unread)} offers until it is in MIG "
            "mode\ngpud turns MIG mode on once the card is free. Check `gpud status`, and try again"
        )
    if not request.shared and (sliced := in_mig_mode(planned, request)):
        raise Refused(
            f"{request.describe()} cannot be granted while card {sliced} is in MIG mode\n"
            f"The box has {_describe_devices(devices)}"
        )
    if request.mig and not any(card.mig_mode for card in planned.cards):
        raise Refused(
            f"{request.describe()} can never be granted, because no card here is in MIG mode\n"
            "To use a part of a card, ask for --shared with --gpu-mem"
        )
    mixed = sum(suits(device, request) for device in devices) >= request.gpus
    raise Refused(
        f"{request.describe()} can never be granted"
        + (", because all the cards of a job must be of one model" if mixed else "")
        + f"\nThe box has {_describe_devices(devices)}"
    )


def _check_power(snapshot: Snapshot, request: Request, groups: Sequence[Sequence[Device]]) -> None:
    need = min((least_watts(snapshot.cards, group, request.gpus) for group in groups), default=0)
    if (budget := snapshot.policy.budget_watts) is not None and need > budget:
        raise Refused(
            f"{request.describe()} may draw {need:,.0f} W, "
            f"and the power budget is {budget:,.0f} W\n"
            "Ask for less, or ask an admin to lower the cards' power limits: see `gpud doctor`"
        )


def _check_caps(quota: Quota, job: Job) -> None:
    setting = "max_preemptible_gpus" if job.preemptible else "max_gpus"
    for group, cap in quota.caps(preemptible=job.preemptible):
        if job.request.gpus > cap:
            advice = "ask for fewer" if cap else "leave out --preemptible"
            raise Refused(
                f"{describe_cap('you', group, cap, preemptible=job.preemptible)}: "
                f"{advice}, or ask an admin to raise {setting}"
            )


def _check_parent(job: Job, parent: Job) -> None:
    if parent.kind is not Kind.RESERVATION:
        raise Refused(
            f"--in takes the id of a reservation, but {parent.id} is not one\n"
            f"To run a command beside a running job, use `gpud run --in {parent.id}`"
        )
    if parent.away is not None:
        raise Refused(f"reservation {parent.id} is on {parent.away.host}: submit the job there")
    if parent.uid != job.uid:
        raise Forbidden(f"reservation {parent.id} belongs to {parent.user}")
    if parent.state not in (State.PENDING, State.RUNNING):
        raise Refused(f"reservation {parent.id} has ended: make another with `gpud reserve`")


def _check_inside(snapshot: Snapshot, request: Request, parent: Job) -> None:
    share = parent.request.gpu_mem if parent.request.shared else None
    grants = parent.grants or [
        Grant(device, share or device.memory)
        for device in all_devices(as_planned(snapshot))
        if suits(device, parent.request)
    ]
    if request.gpus > parent.request.gpus or (request.gpus and not inside(grants, request)):
        whole = parent.grants and not any(grant.partial for grant in grants)
        holds = (
            _describe_devices([replace(g.device, on_demand=False) for g in grants])
            if whole
            else parent.request.describe()
        )
        raise Refused(f"{request.describe()} cannot fit in reservation {parent.id}: it has {holds}")
    for flag, asked, reserved in (
        ("--cpus", request.cpus, parent.request.cpus),
        ("--mem", request.mem, parent.request.mem),
    ):
        if asked and reserved and asked > reserved:
            raise Refused(f"{flag} asks for more than reservation {parent.id} has")


def _display_note(device: Device) -> str:
    return ", a display card, given only with --card" if device.for_display else ""


def _describe_devices(devices: Sequence[Device]) -> str:
    """Describe the cards and slices that a job could ask for."""
    kinds = Counter(
        f"--mig {device.profile}"
        if device.profile
        else f"{device.model} ({format_size(nominal_memory(device.memory))}{_display_note(device)})"
        for device in devices
        if not device.on_demand
    )
    offers = [f"{n} x {kind}" for kind, n in kinds.items()]
    on_demand: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for device in sorted(devices, key=lambda device: (device.memory, device.fraction)):
        if device.on_demand and device.profile:
            on_demand[device.index][device.profile] = None
    for profiles in dict.fromkeys(tuple(on_demand[index]) for index in sorted(on_demand)):
        indices = format_ids(index for index in on_demand if tuple(on_demand[index]) == profiles)
        offers.append(f"card {indices}, which can be sliced with --mig {' or '.join(profiles)}")
    return ", ".join(offers) or "no card or slice that a job can use"
