"""A report that is made from totals has the figures of one that reads every span and job."""

import random
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from math import ceil
from statistics import fmean

import pytest

from gpud import __version__
from gpud.accounting.report import Window, report
from gpud.model.formats.quantities import DAY, GIB, HOUR
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Booking, Change, Kind
from gpud.model.jobs.outcome import Outcome
from gpud.model.planning.policy import Prices
from gpud.model.usage.records import WriteSet
from gpud.model.usage.span import HolderKind, Span, merge_spans
from gpud.model.usage.totals import Totals
from gpud.store import kept_totals, totals
from gpud.store.store import Store
from gpud.store.tables import jobs, spans
from tests.harness import build
from tests.store.test_store import BOOT, add
from tests.store.test_store import ask as ask
from tests.store.test_store import store as store

BEGIN, LENGTH = 20_000 * DAY, 3 * DAY
ALL = Window(BEGIN - 2 * DAY, BEGIN + 6 * DAY)
RENTS = {"A100": 2.0, "RTX 3090": 0.25}
STEPS = [gib * GIB for gib in (2, 5, 10, 16, 24, 40, 48, 80, 141)]
GROUPINGS = (
    lambda user, model, host: [user],
    lambda user, model, host: [model or "no card"],
    lambda user, model, host: [host],
    lambda user, model, host: {"a": ["vision", "speech"], "b": ["vision"]}.get(user, ["others"]),
)


def from_totals(archive, folder, window, names=GROUPINGS[0], unsaved=()):
    stored = archive.totals_between(folder, *window, [span.id for span in unsaved])
    return report([*stored, Totals(other_spans=unsaved)], window, names, Prices("", 0.5, RENTS))


def from_each_record(archive, last_id, window, names, unsaved):
    """Return the report as the manual describes it, with no thought for speed."""
    stored = archive.spans_between(*window)
    parts = [(span, window.part_of(span)) for span in merge_spans(stored, unsaved)]
    parts = [(it, part) for it, part in parts if part and it.tenure is not HolderKind.INSIDE]
    used = [(span, part) for span, part in parts if span.user]
    started = [
        job
        for job in archive.get(range(1, last_id + 1))
        if job.attempt and window.since <= job.attempt.started_at <= window.until
    ]
    rows, full, by_job = defaultdict(lambda: ([], [])), defaultdict(float), defaultdict(list)
    for span, part in used:
        for name in names(span.user, span.model, span.host):
            rows[name][0].append((span, part))
        if span.tenure is HolderKind.GRANTED:
            by_job[span.job_id].append((span, part))
    for job in started:
        model = min((grant.device.model for grant in job.grants), default=None)
        for name in names(job.user, model, job.away.host if job.away else "box"):
            rows[name][1].append(job)
    for span, part in parts:
        if span.tenure is HolderKind.FULL:
            full[span.host] += hours([(span, part)])
    free = row([(span, part) for span, part in parts if span.tenure is HolderKind.FREE], [])
    peaks = [(max(it.peak_memory or 0 for it, _ in own), hours(own)) for own in by_job.values()]
    steps = {
        up_to: [held for peak, held in peaks if above < peak <= (up_to or peak)]
        for above, up_to in zip([0, *STEPS], [*STEPS, None], strict=True)
    }
    return {
        "rows": [{"name": name} | row(*own) for name, own in sorted(rows.items())],
        "total": row(used, started),
        "free": {"hours": free["held_hours"], "kwh": free["kwh"], "energy_cost": free["kwh"] / 2},
        "full_hours_by_host": dict(full),
        "peak_memory": [
            {"up_to": up_to, "jobs": len(own), "held_hours": sum(own)}
            for up_to, own in steps.items()
        ],
    }


def hours(parts, seconds=lambda span: span.end - span.start):
    return sum(seconds(span) * part * span.fraction for span, part in parts) / HOUR


def row(parts, started):
    waits = sorted(job.first_wait for job in started if not job.booking and not job.parent)
    idle = hours(parts, lambda span: min(span.idle, span.end - span.start))
    rated = hours(parts, lambda span: span.rated)
    kwh = sum((span.energy or 0) * part for span, part in parts) / 3.6e6
    return {
        "held_hours": hours(parts),
        "used_hours": hours(parts) - idle,
        "idle_hours": idle,
        "outside_hours": hours(each for each in parts if each[0].tenure is HolderKind.OUTSIDE),
        "utilization": hours(parts, lambda span: span.busy) / rated if rated else None,
        "jobs": len(started),
        "failures": sum(job.state.bad and job.kind is not Kind.RESERVATION for job in started),
        "mean_wait": fmean(waits) if waits else None,
        "p95_wait": waits[ceil(0.95 * len(waits)) - 1] if waits else None,
        "kwh": kwh,
        "energy_cost": kwh / 2,
        "rent_cost": sum(hours([each]) * RENTS[each[0].model] for each in parts),
    }


def nearly(expected):
    """Return a value that is equal to others that differ only by rounding."""
    if isinstance(expected, dict):
        return {key: nearly(value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [nearly(value) for value in expected]
    is_float = isinstance(expected, float)
    return pytest.approx(expected, rel=1e-9, abs=1e-9) if is_float else expected


class Records:
    """This writes jobs and spans at random, in each of the ways in which a daemon does."""

    def __init__(self, store, seed):
        self.store, self.dice = store, random.Random(seed)
        self.running, self.spans = [], []

    def moment(self):
        """Return a time that is often exactly on the border between two periods."""
        at = BEGIN + self.dice.uniform(0, LENGTH)
        return self.dice.choice([at, at, at // (6 * HOUR) * 6 * HOUR])

    def span(self, tenure, user=None, job=None, start=None):
        dice, start = self.dice, start or self.moment()
        length = dice.choice([0, dice.uniform(0, HOUR), dice.uniform(0, HOUR), 6 * HOUR, DAY])
        who = tenure, job.attempt.token if job else "", user, job and job.id
        where = "GPU-0", 0, dice.choice(list(RENTS)), dice.choice([1, 3 / 7]) if user else 1
        measured = (
            *(dice.uniform(0, HOUR) for _ in range(3)),
            dice.choice([None, dice.uniform(0, 1e6), dice.uniform(0, 1e6), 1e12]),
            dice.choice([None, 0, dice.choice(STEPS), dice.randrange(200 * GIB)]),
        )
        return Span(f"{dice.random()}", *who, *where, start, start + length, *measured, host="box")

    def save(self, *new):
        self.spans += new
        self.store.commit(WriteSet(spans=new))

    def start(self, waiting=None):
        dice, at = self.dice, self.moment()
        kinds = [{}, {}, {"retries": 1}, {"parent": 1}, {"booking": Booking(at, ())}]
        fields = dice.choice([*kinds, {"kind": Kind.RESERVATION}])
        user, queued = dice.choice("abc"), at - dice.choice([0, 60, dice.uniform(0, DAY)])
        waiting = waiting or add(self.store, lambda n: build.job(n, user, at=queued, **fields))
        cards = [build.card(n, dice.choice(list(RENTS))) for n in range(dice.choice([0, 1, 1, 2]))]
        job = build.running(waiting, *cards, at=at)
        job = replace(job, attempt=replace(job.attempt, token=f"{dice.random()}"))
        self.store.commit(WriteSet([Change(waiting, job)]))
        self.running.append(job)
        tenure = HolderKind.INSIDE if job.parent else HolderKind.GRANTED
        self.save(*(self.span(tenure, job.user, job, dice.choice([at, None])) for _ in cards))

    def finish(self):
        job = self.running.pop(self.dice.randrange(len(self.running)))
        end = job.attempt.started_at + self.dice.choice([0, 60, 60, self.dice.uniform(0, DAY)])
        after = lifecycle.finish(job, Outcome(end, exit_code=self.dice.choice([0, 1])))
        self.store.commit(WriteSet([Change(job, after)]))
        if after.state.waiting:
            self.start(after)

    def step_the_clock(self):
        job = self.running.pop()
        self.running.append(lifecycle.shift_clock(job, self.dice.choice([-DAY, 0.5, 7 * HOUR])))
        self.store.commit(WriteSet([Change(job, self.running[-1])]))

    def add_span_of_no_job(self):
        kinds = (HolderKind.FREE,), (HolderKind.FULL,), (HolderKind.OUTSIDE, "b")
        self.save(self.span(*self.dice.choice(kinds)))

    def grown_span(self):
        span = self.dice.choice(self.spans)
        end = span.end + self.dice.uniform(0, self.dice.choice([1, DAY]))
        return replace(span, end=end, busy=span.busy / 2, energy=5e5, peak_memory=150 * GIB)

    def grow_a_span(self):
        self.save(self.grown_span())

    def prune(self):
        self.store.prune(BEGIN + self.dice.uniform(0, DAY))

    def fill(self, count):
        for _ in range(count):
            self.start()
            self.add_span_of_no_job()
        while len(self.running) > count / 3:
            self.finish()


@pytest.mark.parametrize("seed", range(2))
def test_the_figures_are_those_of_each_record_however_the_records_change(
    store, ask, tmp_path, seed
):
    records = Records(store, seed)
    records.fill(60)
    changes = [records.start, records.finish, records.step_the_clock, records.add_span_of_no_job]
    changes += [records.grow_a_span, records.prune]

    def compare(archive):
        for window in (ALL, Window(*sorted([records.moment(), records.moment() + 1e-3]))):
            window = records.dice.choice([window, Window(window.since, window.until - 1e-3)])
            names = records.dice.choice(GROUPINGS)
            unsaved = records.dice.choice([[], [records.grown_span()]])
            expected = from_each_record(archive, store.last_id, window, names, unsaved)
            found = from_totals(archive, tmp_path / "totals", window, names, unsaved)
            found["rows"].sort(key=lambda it: it["name"])
            assert {key: found[key] for key in expected} == nearly(expected)

    for change in changes * 2:
        ask(compare)
        change()


def test_a_second_report_reads_only_the_periods_that_it_cuts(store, ask, tmp_path, monkeypatch):
    Records(store, 0).fill(60)
    window = Window(BEGIN + HOUR, BEGIN + LENGTH - HOUR)
    first, read, add_up = ask(lambda it: from_totals(it, tmp_path, window)), [], totals.add_up
    monkeypatch.setattr(totals, "add_up", lambda *given: read.append(given[1]) or add_up(*given))
    assert ask(lambda it: from_totals(it, tmp_path, window)) == nearly(first)
    assert [round((it.end - it.start) / HOUR) for it in read] == [5, 5, 1]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda it: it[: len(it) // 2], lambda it: it.replace(b"A100", b"B100")],
    ids=["emptied", "cut short", "altered"],
)
def test_a_damaged_file_is_made_again(store, tmp_path, damage):
    Records(store, 0).fill(20)
    first = from_totals(store.archive, folder := tmp_path / "totals", ALL)
    sound = {path: path.read_bytes() for path in folder.iterdir()}
    for path, content in sound.items():
        path.write_bytes(damage(content))
    assert from_totals(store.archive, folder, ALL) == first
    assert sound
    assert {path: path.read_bytes() for path in folder.iterdir()} == sound


def test_a_report_is_made_even_if_no_file_can_be_written(store, tmp_path):
    Records(store, 0).fill(20)
    found = from_totals(store.archive, tmp_path / "missing" / "totals", ALL)
    assert found["total"]["jobs"] == 20


def test_a_box_that_was_renamed_is_reported_under_its_new_name(store, tmp_path):
    Records(store, 0).fill(20)
    from_totals(store.archive, tmp_path / "totals", ALL)
    (renamed := Store(tmp_path / "gpud.db", "attic")).load(BOOT)
    renamed.close()
    found = from_totals(store.archive, tmp_path / "totals", ALL, GROUPINGS[2])
    assert [it["name"] for it in found["rows"]] == ["attic"]


@pytest.mark.parametrize("ask", ["postgresql"], indirect=True)
def test_whatever_another_box_writes_to_the_lab_is_reported(store, ask, tmp_path):
    Records(store, 0).fill(20)

    def hosts_before_and_after(archive):
        for table in (None, jobs, spans):
            if table is not None:
                with archive._transaction() as db:
                    db.execute(table.update().values(host="attic", revision=table.c.revision + 1))
            found = from_totals(archive, tmp_path / "totals", ALL, GROUPINGS[2])
            yield {it["name"]: it["jobs"] for it in found["rows"]}

    assert ask(lambda archive: tuple(hosts_before_and_after(archive))) == (
        {"box": 20},
        {"box": 0, "attic": 20},
        {"attic": 20},
    )


def test_a_time_that_makes_no_sense_is_left_out(store, ask, tmp_path):
    records = Records(store, 0)
    sound = records.span(HolderKind.OUTSIDE, "a")
    records.save(sound, replace(sound, id="far", user="b", start=1e300, end=1e300))
    found = ask(lambda archive: from_totals(archive, tmp_path, ALL))
    assert [it["name"] for it in found["rows"]] == ["a"]


@pytest.mark.parametrize("at", [BEGIN, BEGIN + HOUR])
def test_a_job_that_starts_at_the_first_or_last_moment_of_a_report_is_in_it(store, tmp_path, at):
    waiting = add(store)
    done = lifecycle.finish(build.running(waiting, at=at), Outcome(at + 1, exit_code=0))
    store.commit(WriteSet([Change(waiting, done)]))
    windows = (at - DAY, at - 0.5), (at - DAY, at), (at, at + DAY), (at + 0.5, at + DAY)
    found = [from_totals(store.archive, tmp_path, Window(*window)) for window in windows]
    assert [each["total"]["jobs"] for each in found] == [0, 1, 1, 0]


def test_totals_that_other_code_added_up_are_not_used(store, tmp_path, monkeypatch):
    Records(store, 0).fill(20)
    with monkeypatch.context() as earlier:
        earlier.setattr(kept_totals, "_METHOD", 1)
        earlier.setattr(totals, "add_up", lambda *_: Totals())
        assert from_totals(store.archive, tmp_path / "totals", ALL)["total"]["jobs"] < 20
    assert from_totals(store.archive, tmp_path / "totals", ALL)["total"]["jobs"] == 20


def test_nor_are_those_of_another_release_which_may_read_spans_or_states_differently():
    program = (
        "import sys, gpud; gpud.__version__ = sys.argv[1]\n"
        "from gpud.store import kept_totals; print(kept_totals._METHOD)"
    )
    this, later = (
        int(subprocess.check_output([sys.executable, "-c", program, version]))
        for version in (__version__, "99.0")
    )
    assert kept_totals._METHOD == this != later


def test_the_totals_are_private_even_in_a_state_folder_that_is_not(store, tmp_path):
    Records(store, 0).fill(3)
    from_totals(store.archive, folder := tmp_path / "totals", ALL)
    assert folder.stat().st_mode & 0o777 == 0o700
