"""This module parses and formats durations, sizes and ranges of ids."""

import re
from collections.abc import Iterable

from gpud.model.errors import BadInput

MINUTE, HOUR, DAY = 60, 3600, 86400
KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
MAX_DURATION = 3650 * DAY
LARGEST_SIZE = 1024 * TIB
LARGEST_ID = 2**53
END_OF_TIME = 2**37
MAX_IDS = 100_000
MAX_RANGES = 200
"""One request for a list of jobs can name this many ranges of ids."""

Ranges = tuple[tuple[int, int], ...]
"""Ids as pairs of first and last, in ascending order."""

_NUMBER = r"(?:[0-9]{1,18}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_SECONDS_IN = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
}
_BYTES_IN = {"k": KIB, "m": MIB, "g": GIB, "t": TIB}


def parse_duration(text: str) -> float:
    """Return the seconds in `90m`, `1h30m`, `1.5h`, `2d`, `1:30:00` or `1-12:00:00`."""
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        raise BadInput(f"{text!r} is ambiguous: add a unit, as in {typed}m or {typed}h")
    if short := re.fullmatch(r"([0-9]+):([0-9]{2})", typed):
        large, small = short.groups()
        raise BadInput(f"{text!r} is ambiguous: write {large}h{small}m or {large}m{small}s")
    seconds = _clock_seconds(typed)
    if seconds is None:
        seconds = _unit_seconds(typed)
    if seconds is None:
        raise BadInput(f"{text!r} is not a duration: write it like 90m, 1h30m, 2d or 1:30:00")
    if seconds > MAX_DURATION:
        raise BadInput(f"{text!r} is too long: the maximum is ten years")
    return seconds


def _clock_seconds(typed: str) -> float | None:
    clock = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-5][0-9]):([0-5][0-9])", typed)
    if clock is None:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
    return days * DAY + hours * HOUR + minutes * MINUTE + seconds


def _unit_seconds(typed: str) -> float | None:
    term = rf"({_NUMBER})\s*([a-z]+)\s*"
    if not re.fullmatch(f"(?:{term})+", typed):
        return None
    terms = re.findall(term, typed)
    if any(unit not in _SECONDS_IN for _, unit in terms):
        return None
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in terms)


def parse_size(text: str) -> int:
    """Return the bytes in `8G`, `8GB`, `8GiB`, `8 gb` or `8192M`. Every unit is binary."""
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        raise BadInput(f"{text!r} is ambiguous: add a unit, as in {typed}G or {typed}M")
    match = re.fullmatch(rf"({_NUMBER})\s*([kmgt])i?b?", typed)
    if match is None:
        raise BadInput(f"{text!r} is not a size: write it like 8G or 512M")
    size = round(float(match[1]) * _BYTES_IN[match[2]])
    if size > LARGEST_SIZE:
        raise BadInput(f"{text!r} is too large: the maximum is 1024T")
    return size


def parse_ids(words: Iterable[str]) -> list[int]:
    """Return the ids in words such as `7`, `12-61` and `3,4`, in order and each once."""
    ids: dict[int, None] = {}
    for part in (part for word in words for part in word.split(",")):
        match = re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15}))?", part.strip())
        if match is None:
            raise BadInput(f"{part!r} is not an id: write a number or a range, like 7 or 12-61")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise BadInput(f"the range {part} runs backwards: write {last}-{first}")
        if len(ids) + last - first >= MAX_IDS:
            raise BadInput(f"too many ids: one command takes at most {MAX_IDS:,}")
        ids.update(dict.fromkeys(range(first, last + 1)))
    return list(ids)


def parse_array(text: str) -> tuple[int, ...]:
    """Return the indices in `0-49`, `1,3,5` or `0-90:10`."""
    if "%" in text:
        raise BadInput("to limit how many jobs run together, use --at-once")
    indices: dict[int, None] = {}
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,10}(?:-[0-9]{1,10})?)(?::([1-9][0-9]{0,9}))?\s*", part)
        if found is None:
            raise BadInput(f"{part!r} is not a range: write it like 0-49, 1,3,5 or 0-90:10")
        indices.update(dict.fromkeys(parse_ids([found[1]])[:: int(found[2] or 1)]))
        if len(indices) > MAX_IDS:
            raise BadInput(f"a sweep has at most {MAX_IDS:,} jobs")
    return tuple(indices)


def to_ranges(ids: Iterable[int]) -> Ranges:
    runs: list[list[int]] = []
    for number in sorted(set(ids)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return tuple((first, last) for first, last in runs)


def from_ranges(ranges: Ranges) -> list[int]:
    return [number for first, last in ranges for number in range(first, last + 1)]


def format_ranges(ranges: Ranges) -> str:
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def format_ids(ids: Iterable[int]) -> str:
    return format_ranges(to_ranges(ids))


def format_jobs(ranges: Ranges) -> str:
    """Return `job 7`, or `jobs 3,12-61`."""
    return f"{'job' if ranges[0][0] == ranges[-1][1] else 'jobs'} {format_ranges(ranges)}"


def format_duration(seconds: float) -> str:
    """Return the duration in its two largest units: `45s`, `12m05s`, `3h`, `2d04h`."""
    if 0 < seconds < 1:
        return f"{seconds:.1f}s"
    whole = max(0, round(seconds))
    for large, name, small, small_name in (
        (DAY, "d", HOUR, "h"),
        (HOUR, "h", MINUTE, "m"),
        (MINUTE, "m", 1, "s"),
    ):
        if whole >= large:
            rest = whole % large // small
            return f"{whole // large}{name}" + (f"{rest:02}{small_name}" if rest else "")
    return f"{whole}s"


def format_size(size: float) -> str:
    for unit, name in ((TIB, "T"), (GIB, "G")):
        if size >= unit:
            return f"{size / unit:.1f}".removesuffix(".0") + name
    return f"{size / MIB:.0f}M"


def count(number: int, noun: str) -> str:
    """Return the number with its noun, as in `1 card` or `2 cards`."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
