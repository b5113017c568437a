"""The commands show a loan. They get their JSON from a stand-in for the client here."""

import io
import re
from types import SimpleNamespace

import pytest
from rich.console import Console

from gpud.cli.commands import cancel, drain, queue, show, status
from gpud.cli.output import console
from gpud.cli.output.top_frame import Frame
from gpud.model.formats.quantities import HOUR
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Ending
from gpud.model.jobs.loan import Method, Phase
from gpud.model.jobs.state import State
from gpud.model.reason import Reason
from gpud.presentation import job_text
from tests.harness import build
from tests.presentation.loans import CARDS, document, overview, pair, until

CANCEL = Ending(State.CANCELLED, Reason("cancelled", "cancelled by a"))


@pytest.fixture
def said(monkeypatch, capsys):
    """A function that runs a command on the given answers, and returns its words."""
    monkeypatch.setenv("COLUMNS", "80")
    queue._is_wide.cache_clear()

    def run(command, *arguments, **answers):
        methods = {name: lambda *_, found=found, **__: found for name, found in answers.items()}
        monkeypatch.setattr(console, "connect", lambda: SimpleNamespace(simulated=False, **methods))
        command(*arguments)
        return " ".join("".join(capsys.readouterr()).split())

    return run


def top(box, height=24):
    screen = Console(file=io.StringIO(), width=80, height=height)
    screen.print(Frame(box))
    return " ".join(screen.file.getvalue().split())


def test_the_queue_says_who_has_whose_card_and_leaves_pauses_out_of_the_time(said):
    lender, borrower = pair()
    text = said(queue.queue, queue=[document(lender), document(borrower, lender)])
    assert re.search(rf"3 a train paused card 0 4h lent to b until {until(lender)}", text)
    assert re.search(r"7 b debug running 8G of card 0 20m\S* from a until", text)
    assert text.endswith(f"Job 3 is paused: b's job 7 has card 0 until {until(lender)}.")


def test_show_counts_the_pauses_and_names_the_other_side(said):
    lender, borrower = pair(Method.MOVE)
    text = said(show.show, ["3"], show=document(lender))
    assert f"state paused reason b's job 7 has card 0 until {until(lender)}" in text
    assert "its data is in host memory" in text
    assert "pauses 2 pauses, 1h in total" in text
    assert "run time 4h" in text
    assert "borrowed from a's job 3" in said(show.show, ["7"], show=document(borrower, lender))


@pytest.mark.parametrize(
    ("rate", "why_not", "words"),
    [
        (0.75, None, "it can lend its card; it is charged 75% of"),
        (1, "WHY", "cannot lend its card now, because WHY; it is charged 100% of"),
    ],
)
def test_show_says_whether_a_job_can_lend(said, rate, why_not, words):
    job = document(build.running(build.job(3, pausable=True), CARDS[0]))
    assert words in said(
        show.show, ["3"], show=job | {"lending": {"rate": rate, "why_not": why_not}}
    )


@pytest.mark.parametrize("method", Method)
def test_status_and_top_give_a_row_to_each_side(said, method):
    lender, _ = jobs = pair(method)
    box, lent = overview(*jobs), f"lent to b until {until(lender)}"
    left = "6.0G" if method is Method.FREEZE else "-"
    rows = rf"{lent} borrower \S+ b, job 7, 20m\S*: debug paused {left} a, job 3, 4h: train"
    assert re.search(rows, said(status.status, status=box))
    assert re.search(
        rf"lent until {until(lender)} borrower .* b #7 20m\S* debug paused .* a #3 4h train",
        top(box),
    )
    short = top(box, height=8)
    assert (lent in short, "borrower" in short) == (True, False)


def test_kept_cards_are_marked_whether_or_not_they_are_free(said):
    box = overview(build.running(build.spare(1), CARDS[0]), kept=["GPU-0", "GPU-1"])
    for text in (said(status.status, status=box), top(box)):
        assert re.search(r"kept; c.* free for quick jobs", text)
    note = "Cards 0,1 are kept for quick jobs, with a --time of at most 1h."
    assert note in said(status.status, status=box)


def test_status_warns_of_a_failed_call_and_of_a_lender_with_no_room(said):
    lender, _ = pair(Method.MOVE, Phase.RESUMING)
    reason = Reason("no_room", "NO ROOM")
    box = overview(lender, no_room={3: "NO ROOM"}, pause_failure="IT FAILED")
    text = said(status.status, status=box)
    assert "`gpud selftest --pause` passes again, because IT FAILED." in text
    assert "WARNING: Job 3 of a stays paused, because NO ROOM." in text
    assert "a loan is in trouble" in top(box)
    assert job_text.progress(document(lender, reason=reason)) == "Job 3 is paused: NO ROOM."


def test_status_names_a_process_that_a_holder_started_by_hand_on_a_lent_card(said):
    box = overview(pair(Method.MOVE, Phase.RESUMING)[0])
    process = dict.fromkeys(("memory_used", "container", "job", "idle_seconds"))
    box["cards"][0]["processes"] = [
        process | {"pid": 9, "user": "a", "name": "x", "role": "holder"}
    ]
    assert "process 9 of a (x) was started outside gpud" in said(status.status, status=box)


def test_a_cancel_says_that_it_waits_for_the_borrower(said):
    lender = lifecycle.stop(pair()[0], CANCEL, 0)
    job = document(lender)
    assert f"Waiting for the borrower to end, by {until(lender)}" in said(
        cancel.cancel, ["3"], cancel=[job]
    )
    assert "It was cancelled by a, so it is stopped once it runs again" in job_text.progress(job)
    assert "to be stopped" in said(queue.queue, queue=[job])


def test_a_drain_lists_a_paused_job_among_those_to_wait_for(said):
    answers = {"status": overview(*pair()), "queue": [document(job) for job in pair()]}
    assert "`gpud wait 3,7`" in said(drain.drain, ["0"], drain=[0], **answers)


@pytest.mark.parametrize("older_daemon", [False, True])
def test_nothing_of_this_shows_where_nobody_uses_it(said, older_daemon):
    plain = build.running(build.job(1, time_limit=HOUR), CARDS[0])
    job, box = document(plain), overview(plain)
    if older_daemon:
        new = "pausable loan pauses paused_seconds lenders kept paused quick_max_time loan_warnings"
        for fields in (job, box, *box["cards"], *box["cards"][0]["holders"]):
            for name in fields.keys() & set(new.split()):
                del fields[name]
    texts = (
        said(queue.queue, queue=[job]),
        said(show.show, ["1"], show=job),
        said(status.status, status=box),
        top(box),
    )
    assert not re.search("paus|lend|lent|loan|borrow|kept|quick", " ".join(texts))
