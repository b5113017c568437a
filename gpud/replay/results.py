"""This module sums up a replay: the delays by user, and the schedule as a file."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import TextIO

from gpud.model.formats.json import Json
from gpud.model.formats.spreadsheet import write_csv
from gpud.replay.playback import Run


def summary(runs: Sequence[Run], cards: int, refused: int) -> Json:
    """Return the figures of a replay, overall and by user.

    A light user is one who used no more than an equal share of the card time.
    """
    by_user = defaultdict(list)
    for run in runs:
        by_user[run.row.user].append(run)
    users: list[Json] = [{"user": user} | _delays(own) for user, own in sorted(by_user.items())]
    overall = _delays(runs)
    share = overall["card_seconds"] / len(users)
    light = [user for user in users if user["card_seconds"] <= share * (1 + 1e-9)]
    span = max(run.end for run in runs) - min(run.row.submit for run in runs)
    return overall | {
        "gpus": cards,
        "light_users_delay": fmean(user["mean_delay"] for user in light),
        "utilization": overall["card_seconds"] / (span * cards) if span else 0.0,
        "cut_short": sum(run.cut_short for run in runs),
        "refused": refused,
        "pausable": sum(run.row.pausable for run in runs),
        "paused_jobs": sum(bool(run.loans) for run in runs),
        "pauses": sum(len(run.loans) for run in runs),
        "paused_seconds": sum(run.paused for run in runs),
        "users": users,
    }


def write_schedule(runs: Sequence[Run], file: TextIO) -> None:
    """Write a row for each stretch in which a job had its cards, in the order of their starts."""
    stretches = sorted(((s, run) for run in runs for s in run.stretches), key=lambda s: s[0][0])
    rows = ((run.row.job, *times, " ".join(map(str, run.cards))) for times, run in stretches)
    write_csv(file, ("job", "start_s", "end_s", "cards"), rows)


def _delays(runs: Sequence[Run]) -> Json:
    delays = [run.delay for run in runs]
    return {
        "jobs": len(runs),
        "card_seconds": sum((run.end - run.start - run.paused) * run.size for run in runs),
        "mean_delay": fmean(delays),
        "median_delay": median(delays),
        "worst_delay": max(delays),
    }
