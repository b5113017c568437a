"""The guarantee of docs/scheduling.md, against streams of small jobs that mislead the guesses."""

import random
from dataclasses import replace

import pytest

from gpud.config import Config
from gpud.config.policy import policy_of
from gpud.model.formats.quantities import DAY, HOUR, MINUTE
from gpud.replay.playback import plain_cards, play
from gpud.replay.trace import Row
from tests.harness import build
from tests.harness.build import job, running
from tests.harness.planning import starts

POLICY = policy_of(Config())
BOX = build.cards(2)
SPAN = 16 * DAY


def stream(chance, cards, *, limits):
    """Users who never let a card stand free. Each new one seems quick, and then is not."""
    rows, longest = [], chance.choice([5 * HOUR, DAY, 4 * DAY])
    for day in range(SPAN // DAY):
        for number in range(3 * cards + cards * DAY // longest * 3):
            length = MINUTE if number % 3 < 2 else chance.uniform(0.6, 1) * longest
            limit = length if limits and chance.random() < 0.5 else None
            at = day * DAY + chance.uniform(0, DAY if day else HOUR)
            rows.append(Row(f"{day}-{number}", f"u{day}-{number % 2}", at, length, 1, "", limit))
    return rows


def promised_starts(runs, cards, policy):
    """For each wide job, the latest start that the guarantee allows, from the schedule alone."""
    wide = [run for run in runs if run.row.gpus > 1]

    def protected_at(run):
        own = (o for o in wide if o.row.user == run.row.user and o.row.submit < run.row.submit)
        rests = (
            o.start + policy.protect_every for o in own if o.delay >= policy.protect_after / 12
        )
        return max([run.row.submit, *rests]) + policy.protect_after

    for run in wide:
        senior = [o for o in wide if protected_at(o) < protected_at(run)]
        own = [o for o in wide if o.row.user == run.row.user and o.row.submit < run.row.submit]
        then = max([protected_at(run), *(o.start for o in (*senior, *own))])
        holders = (o for o in runs if o.start <= then < o.end and o is not run)
        ends = [o.end for o in holders for _ in o.cards]
        yield run, sorted([then] * (cards - len(ends)) + ends)[run.row.gpus - 1]


def scenario(seed, *, limits):
    chance = random.Random(seed)
    cards = chance.choice([2, 4, 8])
    rows = stream(chance, cards, limits=limits)
    # Their owners are the heaviest users, so it is never their turn.
    for user in ("heavy", "hefty"):
        rows.append(Row(user, user, 0, 2 * DAY, 1))
        width = chance.randint(2, cards)
        for number in range(chance.randint(1, 2)):
            rows.append(Row(f"{user}{number}", user, chance.uniform(1, 3) * DAY, HOUR, width))
    return sorted(rows, key=lambda row: row.submit), cards


@pytest.mark.parametrize("limits", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_the_oldest_protected_job_starts_once_the_jobs_then_on_its_cards_end(seed, limits):
    rows, cards = scenario(seed, limits=limits)
    runs = list(play(rows, plain_cards(cards), POLICY))
    for run, promised in promised_starts(runs, cards, POLICY):
        assert run.start <= promised + (HOUR if limits else 0), run


def test_without_protection_the_same_streams_break_that_promise():
    unprotected = replace(POLICY, protect_after=1000 * DAY)
    rows, cards = scenario(0, limits=False)
    found = promised_starts(list(play(rows, plain_cards(cards), unprotected)), cards, POLICY)
    assert any(run.start > promised + DAY for run, promised in found)


@pytest.mark.parametrize("seed", range(4))
def test_no_loan_begins_on_the_cards_of_a_protected_job(seed):
    chance = random.Random(seed)
    rows = [Row(f"long{n}", "heavy", n, chance.uniform(4, 6) * DAY, 1) for n in range(8)]
    rows = [replace(row, pausable=True) for row in rows]
    rows.append(Row("wide", "heavy", 9, 2 * HOUR, 4))
    for n, at in enumerate(range(7200, int(9 * DAY), 7200)):
        rows.append(Row(f"quick{n}", f"u{n}", at, chance.uniform(1, HOUR), 1, time_limit=HOUR))
    runs = list(play(rows, plain_cards(4), POLICY))
    (wide,) = (run for run in runs if run.row.job == "wide")
    earlier = [run for run in runs if run.row.pausable and run.start < wide.start]
    assert 2 * DAY < max(lent for run in earlier for lent, _ in run.loans) < 3 * DAY + MINUTE
    assert wide.start <= max(run.end for run in earlier) + HOUR


def test_short_jobs_use_the_gap_beside_a_long_job_that_started_after_the_protection():
    wide, holder = job(1, gpus=2), running(job(2, time_limit=DAY), BOX[0], at=4 * DAY)
    assert starts(BOX, wide, holder, job(3, "b", time_limit=HOUR), now=4 * DAY) == [(3, [1])]
    let_in = running(job(2, time_limit=HOUR), BOX[0], at=4 * DAY)
    assert starts(BOX, wide, let_in, job(3, "b", time_limit=MINUTE), now=4 * DAY) == []
