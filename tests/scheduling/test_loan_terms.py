"""The lender's terms hold whatever is submitted or cancelled, and however long each step takes."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from gpud.daemon.state import apply
from gpud.daemon.state.ledger import Ledger
from gpud.model.errors import Refused
from gpud.model.formats.quantities import DAY, GIB, HOUR, MINUTE
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Booking, Kind
from gpud.model.jobs.loan import Method, Phase
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import State
from gpud.model.planning.action import Lend, Resume, Start
from gpud.model.usage.records import SavedState
from gpud.model.usage.usage import Boot
from gpud.scheduling import admission, extension
from gpud.scheduling.bookings.guard import firm_bookings
from gpud.scheduling.planner import plan
from tests.harness import build
from tests.scheduling.quick_boxes import box, quick, terms

CARDS = build.cards(4)
HALF_LIFE, MAX_PAUSE, REST, GRACE = 7 * DAY, 90 * MINUTE, 10 * MINUTE, 30


class World:
    """Plays the users and the actors around the real ledger, and keeps its own records."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.config = terms(max_pause=MAX_PAUSE, cards=seed % 2)
        self.movable, self.used = seed % 3 > 0, self.chance.choice([6, 15])
        self.ledger = Ledger(SavedState("x", Boot("boot", 0), [], {}, []))
        self.now, self.last_id = 1.0, 0
        self.lent_at, self.resumed_at, self.firm = {}, {}, set()
        self.owed, self.seen = Counter(), Counter()

    def snapshot(self):
        ledger = self.ledger
        usage = ledger.usage.decayed(ledger.active.values(), self.now, HALF_LIFE)
        fields = {"used": self.used, "movable": self.movable, "config": self.config}
        return box(CARDS, *ledger.jobs.values(), usage=usage, **fields)

    def submit(self):
        pick, user = self.chance.choice, self.chance.choice("abc")
        self.last_id = number = self.last_id + 1
        limit, start = pick([MINUTE, 20 * MINUTE, HOUR]), self.now + pick([1, 3, 6]) * HOUR
        long = build.job(number, user, pausable=True, time_limit=pick([None, 2 * HOUR, 5 * HOUR]))
        short = quick(number, user, pick([None, 4, 12]), limit, gpus=pick([1, 1, 1, 2, 3]))
        rare = [
            build.spare(number, user),
            build.job(number, user, gpus=pick([1, 2]), time_limit=2 * HOUR),
            build.reservation(number, user, gpus=pick([1, 2]), booking=Booking(start)),
        ]
        draft = replace(pick([*[long] * 4, *[short] * 8, *rare]), queued_at=self.now)
        self.ledger.add(*admission.admit(self.snapshot(), [draft], {}, self.now))

    def change_a_job(self):
        if jobs := [job for job in self.ledger.active.values() if job.kind is Kind.JOB]:
            job, what = self.chance.choice(jobs), self.chance.random()
            if what < 0.15:
                self.ledger.put(lifecycle.stop(job, lifecycle.cancelled_by("a"), self.now))
            elif what < 0.4 and job.request.time_limit and job.ending is None:
                limit = job.request.time_limit + self.chance.choice([10 * MINUTE, HOUR])
                extension.check(self.snapshot(), job, limit, self.now)
                self.ledger.put(extension.with_limit(job, limit))
            elif not job.options.pausable or what > 0.9:
                self.end(job)

    def end(self, job):
        outcome = Outcome(self.now, 0, cause=job.ending and "stop")
        apply.outcomes(self.ledger, {job.id: outcome}, 0, self.now, HALF_LIFE)

    def pass_time(self):
        """Move the clock no further than the next end of a limit, a pause or a resume."""
        active, step = list(self.ledger.active.values()), self.chance.expovariate(1 / 300)
        for job in active:
            if job.state is State.STOPPING or (job.loan and job.loan.phase is not Phase.LENT):
                step = 0
            elif job.loan is None and job.deadline:
                step = min(step, max(job.deadline - self.now, 0))
        starts = (job.booking.start - self.now for job in self.ledger.backlog.bookings.values())
        step = min([step, *(left for left in starts if left > 0)])
        self.now += step
        for job in active:
            cards = sum(grant.charge for grant in job.grants)
            self.owed[job.user] += 0 if job.loan else step * cards * job.lending.rate
        for job in (job for job in active if job.kind is Kind.JOB):
            if job.loan and job.loan.phase is not Phase.LENT and self.chance.random() < 0.6:
                self.finish_step(job)
            elif not job.loan and (job.ending or (job.deadline or 1e99) <= self.now + 1e-6):
                self.end(job)

    def finish_step(self, job):
        if job.loan.phase is Phase.PAUSING and self.chance.random() < 0.9:
            self.lent_at[job.id] = self.now
            self.ledger.put(lifecycle.finish_pausing(job, self.now))
        else:
            self.resumed_at[job.id] = self.now
            resumed = lifecycle.finish_resuming(job, self.now)
            assert resumed.grants == job.grants
            assert resumed.running_time(self.now) == pytest.approx(job.running_time(job.loan.since))
            self.ledger.release(job, resumed, self.now, HALF_LIFE)

    def make_pass(self):
        snapshot = self.snapshot()
        result = plan(snapshot, self.now)
        for action in result.actions:
            self.check_action(snapshot, action)
            apply.action(self.ledger, action, self.now, HALF_LIFE)
        self.ledger.write_set()
        self.ledger.settle()
        self.check_cards(result)
        waiting = self.ledger.backlog.bookings
        firm = firm_bookings(self.snapshot(), self.now)
        leaving = any(job.ending for job in self.ledger.active.values())
        for job_id in self.firm & waiting.keys():
            assert job_id in firm or waiting[job_id].booking.start <= self.now
            assert leaving or self.now < waiting[job_id].booking.start + 1
        self.firm |= firm

    def check_action(self, snapshot, action):
        if isinstance(action, Lend) and (lender := snapshot.active[action.job_id]).loan is None:
            self.seen[action.loan.method] += 1
            assert lender.options.pausable
            assert lender.state is State.RUNNING
            assert self.now - self.resumed_at.get(lender.id, -REST) >= REST
            assert self.movable or action.loan.method is Method.FREEZE
        if isinstance(action, Start):
            job, devices = self.ledger.jobs[action.job_id], {g.device for g in action.grants}
            paused = [other for other in snapshot.active.values() if other.loan]
            lenders = [other for other in paused if other.grants[0].device in devices]
            self.seen[len(lenders)] += 1
            for lender in lenders:
                assert lender.ending is None
                assert (job.kind, job.preemptible) == (Kind.JOB, False)
                assert snapshot.usage.get(job.user, 0) <= snapshot.usage.get(lender.user, 0)

    def check_cards(self, result):
        for card in CARDS:
            active = self.ledger.active.values()
            on_card = [job for job in active if card.devices[0] in (g.device for g in job.grants)]
            for lender in (job for job in on_card if job.loan):
                borrowers = [job for job in on_card if job is not lender]
                assert len(borrowers) <= (lender.loan.phase is Phase.LENT)
                if lender.loan.phase is Phase.LENT and not borrowers:
                    reason = result.reason(self.ledger.jobs[lender.loan.borrower])
                    assert reason.code in ("pausing", "displacing")
                for job in borrowers:
                    assert job.request.time_limit <= HOUR
                    assert job.deadline + GRACE <= self.lent_at[lender.id] + MAX_PAUSE + 0.001
                    if lender.loan.method is Method.FREEZE:
                        assert job.grants[0].memory <= (24 - self.used - 1) * GIB
        self.seen[Resume] += any(isinstance(action, Resume) for action in result.actions)

    def play(self):
        for _ in range(150):
            self.pass_time()
            self.make_pass()
            try:
                has_room = len(self.ledger.backlog.jobs) < 8
                self.submit() if has_room and self.chance.random() < 0.5 else self.change_a_job()
            except Refused:
                self.seen[Refused] += 1
            self.make_pass()
        totals = self.ledger.usage.totals(self.ledger.active.values(), self.now)
        assert all(totals.get(user, 0) == pytest.approx(owed) for user, owed in self.owed.items())
        return self.seen


def test_the_terms_hold_through_every_kind_of_loan():
    seen = sum((World(seed).play() for seed in range(9)), Counter())
    assert min(seen[kind] for kind in (Method.FREEZE, Method.MOVE, Resume, Refused, 1, 2)) >= 3
