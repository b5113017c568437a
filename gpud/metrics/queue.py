"""These metrics describe the queue and each user's fair share."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import Metric

from gpud.metrics.families import by_user, family, single
from gpud.model.jobs.state import State
from gpud.model.planning.view import View

_UNFINISHED = [state for state in State if not state.final]


def collect(view: View) -> Iterator[Metric]:
    backlog, users = view.snapshot.backlog, sorted(standing.user for standing in view.standings)
    counts = Counter((job.user, job.state) for job in view.snapshot.active.values())
    counts.update(view.unstarted)
    waits = dict.fromkeys(users, 0.0)
    for line, jobs in backlog.queues.items():
        waited = 0 if line.preemptible else view.now - next(iter(jobs.values())).queued_at
        waits[line.user] = max(waits[line.user], waited)
    shares = {standing.user: view.shares(standing) for standing in view.standings}
    yield family(
        "gpud_jobs",
        "Unfinished jobs.",
        (({"user": u, "state": state}, counts[u, state]) for u in users for state in _UNFINISHED),
    )
    booked = Counter(job.user for job in backlog.bookings.values())
    yield by_user(
        "gpud_bookings",
        "Pending jobs that are bookings: reservations with a start time.",
        {user: booked[user] for user in users},
    )
    yield by_user(
        "gpud_user_gpu_seconds_total",
        "Total card-seconds charged to the user. Old use counts in full.",
        {user: view.card_seconds.get(user, 0.0) for user in users},
    )
    yield by_user(
        "gpud_user_longest_wait_seconds", "How long the user's first waiting job has waited.", waits
    )
    yield by_user(
        "gpud_user_fair_share_ratio",
        "The part of card time that the user's weight entitles them to.",
        {user: fair for user, (fair, _) in shares.items()},
    )
    used = {user: part for user, (_, part) in shares.items()}
    yield by_user("gpud_user_used_share_ratio", "The user's part of recent card time.", used)
    yield single(
        "gpud_box_full_seconds_total",
        "Time in which a job waited and no card was wholly free.",
        view.metered.full_seconds,
    )
