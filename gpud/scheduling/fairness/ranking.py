"""Fair share ranks the users by their recent use of cards, and the lowest score goes next."""

from collections import defaultdict
from collections.abc import Iterable

from gpud.model.formats.quantities import HOUR
from gpud.model.jobs.grant import Grant
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.view import Standing
from gpud.scheduling.resources.outside_use import outside_cards

# A card that is held counts as already used for this long. Without that, the user who is
# lighter by one second would take every card that frees in one pass.
LOOKAHEAD = HOUR


class Ranking:
    """Holds the users' scores, and keeps them current while a pass hands out cards."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.held: defaultdict[str, float] = defaultdict(float, outside_cards(snapshot))
        for job in snapshot.active.values():
            self.held[job.user] += job.charge
        if snapshot.elsewhere is not None:
            for user, charge in snapshot.elsewhere.charge.items():
                self.held[user] += charge

    def charge(self, user: str, grants: Iterable[Grant], host_charge: float) -> None:
        """Count a new grant towards its owner's score."""
        self.held[user] += sum(grant.charge for grant in grants)
        self.held[user] += host_charge

    def heavier_than(self, user: str) -> list[str]:
        """Return the users of the backlog whose turns come after this user's."""
        own = self.score(user)
        return [other for other in self._snapshot.backlog.queue_sizes if self.score(other) > own]

    def score(self, user: str) -> float:
        usage = self._snapshot.usage.get(user, 0.0) + self.held[user] * LOOKAHEAD
        return usage / self._snapshot.policy.quota(user).weight


def standings(snapshot: Snapshot) -> list[Standing]:
    """Return everyone who has used, holds or waits for a card, with the next in turn first.

    A user whose settings have an `until` is always there, so that everyone can see that.
    """
    ranking = Ranking(snapshot)
    waiting = (user for user, queues in snapshot.backlog.queue_sizes.items() if queues)
    lapsing = (user for user, quota in snapshot.policy.quotas.items() if quota.until)
    users = {*snapshot.usage, *ranking.held, *waiting, *lapsing}
    rows = [
        Standing(
            user=user,
            weight=snapshot.policy.quota(user).weight,
            usage=snapshot.usage.get(user, 0.0),
            cards_held=ranking.held[user],
            score=ranking.score(user),
        )
        for user in users
    ]
    return sorted(rows, key=lambda row: (row.score, row.user))
