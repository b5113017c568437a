"""A quick job that finds no free card can have a mix of free, kept and lent ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpud.model.cards.card import Device
from gpud.model.jobs.job import Job
from gpud.model.planning.action import Lend
from gpud.model.planning.wait import FOR_TURN, Group, Shortage, Wait
from gpud.scheduling.bookings.guard import BookingGuard
from gpud.scheduling.resources.gaps import Gap, Gaps
from gpud.scheduling.resources.limits import Limits
from gpud.scheduling.resources.loans import LoanOffer, Loans
from gpud.scheduling.resources.maintenance import WindowGuard
from gpud.scheduling.resources.placement import Placement
from gpud.scheduling.resources.pool import Pool
from gpud.scheduling.resources.run_times import RunTimes

_TOO_LONG = FOR_TURN._replace(too_long=True)
_Refusal = Callable[[Sequence[Device], int], Wait | None]
"""Checks the job's devices, and how many of them its owner lends, against every other limit."""


def promised_to(gaps: Sequence[Gap]) -> Job | None:
    """Return the protected multi-card job or the due booking that waits for a card with these gaps.

    There is no loan on such a card, because a loan makes its lender end later.
    """
    protected = (gap.job for gap in gaps if gap.protected)
    return next((job for job in protected if job.multi_card or job.booking), None)


class Choice(NamedTuple):
    """Holds the devices for a quick job, and the loans through which it has some of them."""

    devices: Sequence[Device]
    offers: Sequence[LoanOffer]

    @property
    def cost(self) -> tuple[int, int]:
        return sum(offer.lender.loan is None for offer in self.offers), len(self.offers)


@dataclass(frozen=True, slots=True)
class QuickCards:
    """Chooses a quick job's cards from what is left in one pass."""

    pool: Pool
    placement: Placement
    gaps: Gaps
    loans: Loans
    guard: BookingGuard
    window: WindowGuard
    limits: Limits
    run_times: RunTimes

    def find(self, job: Job, groups: Sequence[Group], refusal: _Refusal) -> Choice | Wait:
        """Return the choice that pauses the fewest jobs."""
        answers = [self._find_in(job, group, refusal) for group in groups]
        if choices := [answer for answer in answers if isinstance(answer, Choice)]:
            return min(choices, key=lambda choice: choice.cost)
        return max((a for a in answers if isinstance(a, Wait)), key=lambda wait: wait.too_long)

    def take(self, offers: Sequence[LoanOffer], *, starting: bool) -> list[Lend]:
        """Count the loans against all that they use, and return the actions for their lenders."""
        for offer in offers:
            self.guard.take(offer.paused, offer.lender.grants)
            self.limits.book_memory(offer.new_host_memory)
        return self.loans.take(offers, starting=starting)

    def _find_in(self, job: Job, group: Group, refusal: _Refusal) -> Choice | Wait:
        free = self.placement.best_first(job, self.pool.free(job, group))
        free.sort(key=lambda device: device.uuid in self.pool.kept)
        unlent = [*free, *self.pool.preemptible(job, group)]
        offers = list(self.loans.offers(job, group))
        if len(unlent) + len(offers) < job.request.gpus:
            return FOR_TURN
        unlent = [
            d for d in unlent if all(g.admits(job, self.run_times) for g in self._gaps(job, d))
        ]
        offers = [offer for offer in offers if self._may_borrow(job, offer)]
        if (cap := self.limits.refusal(job)) and cap.shortage is Shortage.CAP:
            # An owner who has all the cards that a cap allows can still borrow those.
            own = {o.device for o in offers if o.lender.user == job.user}
            devices = sorted((*unlent, *(o.device for o in offers)), key=lambda d: d not in own)
        else:
            devices = [*unlent, *(offer.device for offer in offers)]
        if len(devices) < job.request.gpus:
            return _TOO_LONG
        chosen = self.guard.choose(job, devices)
        if isinstance(chosen, Wait):
            return chosen
        loans = self.loans.terms(job, [offer for offer in offers if offer.device in chosen])
        if loans is None or not self._keeps_bookings(job, loans, chosen):
            return _TOO_LONG
        if not self._has_host_memory(job, loans):
            return FOR_TURN
        own_cards = sum(offer.lender.user == job.user for offer in loans)
        return refusal(chosen, own_cards) or Choice(chosen, loans)

    def _gaps(self, job: Job, device: Device) -> list[Gap]:
        return [gap for gap in self.gaps.over(job, device) if gap.job.id != job.id]

    def _may_borrow(self, job: Job, offer: LoanOffer) -> bool:
        """Return whether this one loan keeps every promise."""
        if promised_to(self._gaps(job, offer.device)):
            return False
        loans = self.loans.terms(job, [offer])
        if loans is None or not self._has_host_memory(job, loans):
            return False
        return self._keeps_bookings(job, loans, [offer.device])

    def _keeps_bookings(
        self, job: Job, loans: Sequence[LoanOffer], devices: Sequence[Device]
    ) -> bool:
        if not all(self.window.allows_loan(offer.lender, offer.paused) for offer in loans):
            return False
        lenders = [(offer.paused, [offer.device]) for offer in loans]
        return not loans or self.guard.survives([*lenders, (job, devices)])

    def _has_host_memory(self, job: Job, loans: Sequence[LoanOffer]) -> bool:
        if not (moved := sum(offer.new_host_memory for offer in loans)):
            return True
        needed = moved + (job.request.mem or 0)
        return self.loans.has_free_memory(needed) and self.limits.can_book_memory(needed)
