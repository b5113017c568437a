"""This is `gpud why`."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpud.cli import options
from gpud.cli.output import console, failure_text, job_lists
from gpud.cli.output.table import print_paragraph
from gpud.client import failures
from gpud.model.errors import BadInput
from gpud.model.formats.documents import JobJson, QuickHintJson
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import (
    count,
    format_duration,
    format_ids,
    format_jobs,
    parse_duration,
    parse_size,
    to_ranges,
)
from gpud.presentation import job_text, window_text

_MAX_LINES = 10
_MAX_IDS_WIDTH = 40
_WHY_AHEAD = {
    "booked": "A booking gets its cards at the time that was booked.",
    "long_wait": "A multi-card job goes first once it has waited a long time.",
    "gap": "Short jobs can use cards that are set aside for a larger job.",
    "kept": "Quick jobs can use a card that is kept for them.",
    "loan": "Quick jobs can borrow the card of a --pausable job.",
    "spare": "Preemptible jobs run on cards that nobody else can use at that time.",
}


def why(ids: options.Ids = None, as_json: options.AsJson = False) -> None:
    """Explain why a job is waiting, or why it failed.

    This also says what you could change. Given several jobs, it lists the errors of those that
    failed and the reasons of those that wait, and explains the first wait in full.

    \b
    Examples:
      gpud why 12
      gpud why 41-80
    """
    if not ids:
        raise BadInput("name the jobs to explain, as in `gpud why 12`, `41-80` or `last`")
    client, wanted = console.connect(), options.job_ids(ids)
    jobs = []
    if not options.names_one_job(ids, wanted):
        jobs = failures.explain(client, job_lists.on_record(client, wanted, fold=not as_json))
    answer = client.why(_job_to_explain(jobs) if jobs else wanted[0])
    [job] = failures.explain(client, [answer["job"]])
    if as_json:
        console.print_json(answer | {"job": job} | ({"jobs": jobs} if jobs else {}))
    elif len(wanted) == 1:
        _print_one(job, answer["explanation"])
    else:
        print(*failure_text.summary(jobs), sep="\n")
        _print_section("Waiting", _waits(jobs))
        if job["state"] in ("pending", "held"):
            print()
            _print_one(job, answer["explanation"])
    console.note_simulation(client)


def _job_to_explain(jobs: list[JobJson]) -> int:
    for states in (("pending",), ("held",), failures.BAD_STATES):
        if found := [job["id"] for job in jobs if job["state"] in states]:
            return min(found)
    return jobs[0]["id"]


def _waits(jobs: list[JobJson]) -> Iterator[str]:
    by_reason: defaultdict[str | None, list[int]] = defaultdict(list)
    for job in jobs:
        if job["state"] in ("pending", "held"):
            by_reason[job_text.reason(job)] += job_lists.ids_in(job)
    for reason, ids in by_reason.items():
        yield f"{format_jobs(to_ranges(ids)).capitalize()}: {reason}."


def _print_one(job: JobJson, found: Json | None) -> None:
    # The hint has its place among the other changes, below.
    print_paragraph(job_text.progress(job | {"quick_hint": None}))
    if window := job.get("window"):
        print_paragraph(window_text.describe(window))
    for line in failure_text.of_one(job):
        print(line)
    if job["reason_code"] == "after":
        awaited = ",".join(filter(None, (job["after"], job.get("after_any"))))
        print_paragraph(f"To see what those jobs wait for, run `gpud why {awaited}`.")
    elif job["failure"] and job["log"] and job["started_at"]:
        print(f"To see the end of its output, run `gpud logs {job['id']} -n 20`.")
    elif found is not None and job["state"] == "pending":
        # Who has the cards now says nothing about a job that may only start later.
        if job["reason_code"] != "start_time":
            _print_section("On the cards that it could use", map(_holder, found["holders"]))
            _print_section("Expected to start before it", _ahead(job, found))
        _print_section("If you change it", _changes(job, found["sooner"]))
        _print_section("In case the wait is long", _protection(found))


def _print_section(heading: str, sentences: Iterable[str]) -> None:
    items = list(sentences)
    if len(items) > _MAX_LINES:
        items[_MAX_LINES - 1 :] = [f"There are {len(items) - _MAX_LINES + 1} more."]
    if items:
        print(f"\n{console.paint(heading, 'bold')}")
    for item in items:
        print(end="  ")
        print_paragraph(item, indent=4)


def _holder(job: Json) -> str:
    who = f"{job['user']}'s {job['kind']} {job['id']}"
    who += "" if job["name"] == job["kind"] else f" ({job['name']})"
    if job["preemptible"]:
        return f"{who} is preemptible, so it is stopped when its cards are needed."
    if loan := job.get("loan"):
        who += f", which is paused ({job_text.short_loan(loan)}),"
    if job["estimated_end"] is None:
        return f"{who} is a service, so it keeps running."
    uncertain = job["estimate_is_guess"]
    end = job_text.when(job["estimated_end"], uncertain=uncertain)
    return f"{who} {'should end' if uncertain else 'ends'} {end}."


def _ahead(job: JobJson, found: Json) -> Iterator[str]:
    for rival in found["ahead"]:
        ids = format_ids(rival["ids"])
        noun = "booking" if rival["basis"] == "booked" else "job"
        which = f"{noun} {ids}" if len(rival["ids"]) == 1 else count(len(rival["ids"]), noun)
        which += f" ({ids})" if len(rival["ids"]) > 1 and len(ids) < _MAX_IDS_WIDTH else ""
        cause = _WHY_AHEAD.get(rival["basis"]) or _turn(rival, found["owner"], job)
        yield f"{rival['user']}'s {which}. {cause}"
    if not found["ahead_is_complete"] and job["estimated_start"] and found["ahead"]:
        yield "More jobs may start after those."
    elif not found["ahead"] and job["reason_code"] == "cards_busy" and not job["booked_start"]:
        yield "None. But a new job from someone who has used the cards less would go first."


def _turn(rival: Json, owner: Json, job: JobJson) -> str:
    """Say why fair share puts the rival's jobs before this one."""
    user = rival["user"]
    if user == owner["user"]:
        return "One user's jobs start by priority, then oldest first, as soon as they fit."
    if rival["score"] < owner["score"]:
        text = f"{user} has used the cards less: {_use(rival)}, against {_use(owner)}"
        text += f" for {owner['user']}."
        if rival["cards_held"] < owner["cards_held"]:
            text += " Each card in use now counts as one more hour."
        return text
    if rival["gpus"] < job["request"]["gpus"]:
        return f"{user} has not used the cards less, but needs fewer, and those are free sooner."
    return f"Users take turns, and it will be {user}'s turn by then."


def _use(standing: Json) -> str:
    text = f"{format_duration(standing['usage_seconds'])} recently"
    if held := round(standing["cards_held"], 2):
        text += f" and a charge for {held:g} {'card' if held == 1 else 'cards'} now"
    return text + (f" (with a weight of {standing['weight']:g})" if standing["weight"] != 1 else "")


def _changes(job: JobJson, options: list[Json]) -> Iterator[str]:
    if sentence := job_text.quick_hint(job):
        yield sentence
    hint = job.get("quick_hint")
    yield from (_sooner(job, each) for each in options if not _repeats(each["change"], hint))


def _repeats(change: str, hint: QuickHintJson | None) -> bool:
    """Return whether the change gives up at least as much as the hint does, of the same thing."""
    flag, _, value = change.removeprefix("with ").partition(" ")
    if hint and flag == "--time" and hint["gpu_mem"] is None:
        return parse_duration(value) <= (hint["time_limit"] or 0)
    if hint and flag == "--gpu-mem" and hint["time_limit"] is None:
        return parse_size(value) <= (hint["gpu_mem"] or 0)
    return False


def _sooner(job: JobJson, option: Json) -> str:
    stamp, change = option["estimated_start"], option["change"]
    start = job_text.when(stamp, uncertain=option["estimate_is_guess"]) if stamp else "now"
    preposition, _, flags = change.partition(" ")
    if flags == "--preemptible":
        return f"It would start {start} {change}. For that, cancel it and submit it again."
    if preposition == "without":
        flags += " 0" if flags == "--cpus" else f" {options.NONE}"
    return f"It would start {start} {change}. Run `gpud edit {job['id']} {flags}`."


def _protection(found: Json) -> Iterator[str]:
    if (stamp := found["protected_at"]) is None:
        return
    if job_text.moment(stamp) < time.time():
        yield f"It has been protected since {job_text.clock(stamp)}."
    else:
        yield f"If it is still waiting at {job_text.clock(stamp)}, it becomes protected from delay."
    if found["protection_put_off"]:
        yield "That is later than usual, because cards were recently set aside for the same user."
    yield "Cards are set aside for the oldest protected job, which starts once they are all free."
