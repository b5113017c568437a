"""Pausable jobs lend their cards to quick jobs, on the terms that docs/quick.md gives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gpud.model.cards.card import MIN_UNLISTED, Device
from gpud.model.formats.quantities import MINUTE
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Job
from gpud.model.jobs.loan import Loan, Method, Phase
from gpud.model.jobs.state import State
from gpud.model.planning.action import Lend, Resume
from gpud.model.planning.snapshot import Snapshot
from gpud.scheduling.quick import lenders
from gpud.scheduling.resources import holders
from gpud.scheduling.resources.idle_time import idle_time
from gpud.scheduling.resources.run_times import RunTimes

_READIEST_FIRST = {Phase.LENT: 0, Phase.PAUSING: 1, None: 2}
_USEFUL_TIME = 10 * MINUTE


class LoanOffer(NamedTuple):
    """Pairs a lender with the loan that it could make."""

    lender: Job
    loan: Loan

    @property
    def device(self) -> Device:
        return self.lender.grants[0].device

    @property
    def paused(self) -> Job:
        """Return the lender as it will be during the loan."""
        return lifecycle.lend(self.lender, self.loan, self.loan.since)

    @property
    def new_host_memory(self) -> int:
        return 0 if self.lender.loan else self.loan.host_memory

    def ready_at(self, now: float) -> float:
        """Return when the card is expected to be ready for a borrower."""
        if self.loan.phase is Phase.LENT:
            return now
        return max(self.loan.since + self.loan.method.pause_time, now)


class Loans:
    """Knows which lenders are left in one pass, and what each would lend to a quick job."""

    def __init__(self, snapshot: Snapshot, run_times: RunTimes, now: float) -> None:
        self._snapshot = snapshot
        self._run_times = run_times
        self._now = now
        self._terms = snapshot.policy.quick
        pausable = (job for job in snapshot.active.values() if job.options.pausable)
        self._lenders = sorted(filter(self._is_available, pausable), key=self._order)
        self._taken: set[int] = set()
        loans = filter(None, (job.loan for job in snapshot.active.values()))
        self._moving = sum(loan.host_memory for loan in loans if loan.phase is Phase.PAUSING)
        """The memory that is on its way to the host, which does not count it as used yet."""

    @property
    def has_lenders(self) -> bool:
        return bool(self._lenders)

    def offers(self, job: Job, devices: Sequence[Device]) -> Iterator[LoanOffer]:
        """Yield the loans that the job could have among these devices, the best first."""
        for lender in self._lenders:
            device = lender.grants[0].device
            no_heavier = self._usage(job.user) <= self._usage(lender.user)
            if lender.id in self._taken or device not in devices or not no_heavier:
                continue
            if method := self._method(lender, job):
                yield LoanOffer(lender, lender.loan or self._new_loan(lender, method, job))

    def trial(self, lender: Job) -> Job:
        """Return a running job as it would be during the shortest loan that earns a discount."""
        until = self._now + min(_USEFUL_TIME, self._terms.max_time, self._terms.max_pause)
        loan = replace(self._new_loan(lender, Method.FREEZE, lender), until=until)
        return LoanOffer(lender, loan).paused

    def terms(self, job: Job, offers: Sequence[LoanOffer]) -> list[LoanOffer] | None:
        """Return the offers with the job as their borrower, or None if it would stay too long.

        The job starts once the last of the lenders has paused.
        """
        stay = self._run_times.latest_end(job) - self._now
        start = max((offer.ready_at(self._now) for offer in offers), default=self._now)
        for offer in offers:
            lent_at = (
                offer.ready_at(self._now) if offer.loan.lent_at is None else offer.loan.lent_at
            )
            if round(start - lent_at + stay, 3) > self._terms.max_pause:
                return None
        lend = partial(replace, until=start + stay, borrower=job.id, borrower_user=job.user)
        return [LoanOffer(lender, lend(loan)) for lender, loan in offers]

    def has_free_memory(self, amount: int) -> bool:
        """Return whether that much of the host's memory is really unused."""
        return self._moving + amount <= lenders.spare_host_memory(self._snapshot)

    def take(self, offers: Sequence[LoanOffer], *, starting: bool) -> list[Lend]:
        """Take these lenders, and return the actions that their records need."""
        self._taken.update(offer.lender.id for offer in offers)
        self._moving += sum(offer.new_host_memory for offer in offers)
        return [
            Lend(lender.id, loan)
            for lender, loan in offers
            if starting or lender.loan is None or lender.loan.borrower != loan.borrower
        ]

    def returns(self) -> Iterator[Resume | Lend]:
        """Give back each lent card that no job has or is about to have.

        A borrower's time limit can change, and then so does the time that its lender shows.
        """
        for job in self._snapshot.active.values():
            if (loan := job.loan) is None or loan.phase is not Phase.LENT or job.id in self._taken:
                continue
            borrower = next(lenders.holders_beside(self._snapshot, job), None)
            if borrower is None:
                yield Resume(job.id)
            elif borrower.state is State.RUNNING:
                until = self._run_times.latest_end(borrower)
                if abs(until - loan.until) >= 1:
                    yield Lend(job.id, replace(loan, until=until))

    def _new_loan(self, lender: Job, method: Method, borrower: Job) -> Loan:
        snapshot, now = self._snapshot, self._now
        memory, idle_for = lenders.memory_in_use(snapshot, lender), idle_time(snapshot, lender, now)
        return Loan(method, memory, now, now, borrower.id, borrower.user, idle_for=idle_for)

    def _is_available(self, job: Job) -> bool:
        if job.ending is not None or lenders.why_not_paused(self._snapshot, job):
            return False
        if job.grants[0].device.card_uuid in self._snapshot.unconfirmed:
            return False
        if job.loan is not None:
            borrowed = any(lenders.holders_beside(self._snapshot, job))
            return job.loan.phase is not Phase.RESUMING and not borrowed
        return self._now >= lenders.rested_at(self._snapshot, job)

    def _order(self, lender: Job) -> tuple[int, float, int]:
        """Sort first the jobs that are paused already, and then those of the heaviest user."""
        phase = lender.loan.phase if lender.loan else None
        return _READIEST_FIRST[phase], -self._usage(lender.user), -lender.id

    def _usage(self, user: str) -> float:
        return self._snapshot.usage.get(user, 0.0) / self._snapshot.policy.quota(user).weight

    def _method(self, lender: Job, job: Job) -> Method | None:
        """Return how the lender must be paused to make room for the job, if it can be."""
        snapshot, request = self._snapshot, job.request
        fits = request.shared and (request.gpu_mem or 0) <= lenders.room_beside(snapshot, lender)
        if (loan := lender.loan) is None:
            if fits:
                return Method.FREEZE
            return None if lenders.why_not_moved(snapshot, lender) else Method.MOVE
        if loan.method is Method.FREEZE:
            return loan.method if fits else None
        return loan.method if loan.phase is Phase.PAUSING or self._is_empty(lender) else None

    def _is_empty(self, lender: Job) -> bool:
        """Return whether the card of a job that was moved out is seen to be empty."""
        background = holders.background_memory(self._snapshot)[lender.grants[0].device.uuid]
        return lenders.memory_in_use(self._snapshot, lender) - background < MIN_UNLISTED
