"""Builds the content of a page that has a week of past, and one of everything ahead."""

import random
import time
from dataclasses import replace
from math import inf

from gpud.model.formats.quantities import DAY, HOUR
from gpud.model.planning.estimates import Estimate
from gpud.model.planning.window import Window
from gpud.model.usage.span import HolderKind
from gpud.presentation import box
from tests.harness import build
from tests.presentation.loans import pair, view
from tests.presentation.test_timeline import day, span

CARDS = build.cards(4)


def content(days):
    """Card 0 is lent, card 1 runs a service, card 2's end is estimated, and card 3 is free."""
    now = time.time()
    lender, borrower = pair()
    service = build.running(build.job(8, "c", service=True), CARDS[1], at=now - DAY)
    unknown = build.running(build.job(9, "d"), CARDS[2], at=now - HOUR)
    soon = build.booking(10, now + 10 * HOUR, CARDS[2:], "e", time_limit=4 * HOUR)
    later = build.booking(11, now + 3 * DAY, CARDS[2:], "f", gpus=2, time_limit=DAY)
    window = Window("root", now + 18 * HOUR, cards=("GPU-2", "GPU-3"), end=now + 22 * HOUR)
    snapshot = build.snapshot(CARDS, lender, borrower, service, unknown, soon, later, window=window)
    ends = {
        lender.id: Estimate(now + 2 * DAY, uncertain=False),
        borrower.id: Estimate(lender.loan.until - 30, uncertain=False),
        service.id: Estimate(inf, uncertain=False),
        unknown.id: Estimate(now + 6 * HOUR, uncertain=True),
    }
    since = now - days * DAY
    past = day([it for it in _week(now) if it.end > since], since, now) | {"days": days}
    described = box.overview(view(snapshot=snapshot, firm_bookings={soon.id}))
    return described | {"other_hosts": [], "queue": [], "ends": ends, "timeline": past}


def _week(now):
    rng = random.Random(1)
    for card in CARDS:
        end = now - 6 * HOUR
        while end > now - 7 * DAY:
            length = rng.uniform(1, 30) * HOUR
            stay = span(f"{rng.choice('abcdef')}{end}", end - length, end, card=card.uuid)
            tenure = HolderKind.OUTSIDE if rng.random() < 0.2 else HolderKind.GRANTED
            yield replace(stay, tenure=tenure, idle=length * rng.choice([0, 0, 0.3]))
            end -= length + rng.uniform(0, 5) * HOUR
