"""This reads the values of Slurm's options. Each function raises BadInput for a bad one."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from gpud.model.errors import BadInput
from gpud.model.formats.arguments import signal_name
from gpud.model.formats.quantities import END_OF_TIME, parse_size
from gpud.model.options import CATCHABLE

_TIME = r"(?:([0-9]{1,9})-)?([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?"
BINDING = r"(?:verbose,)?(?:none|(single|per_task):([1-9][0-9]{0,3}))"
"""These are the values of --gpu-bind that srun obeys."""
_SECONDS_IN = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_CLOCK = r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?\s*(am|pm)?"
_DATE = (
    r"(?P<iso>[0-9]{4}-[0-9]{2}-[0-9]{2})|(?P<named>today|tomorrow)"
    r"|(?P<month>[0-9]{2})[/.]?(?P<day>[0-9]{2})(?:[/.]?(?P<year>[0-9]{2}))?"
)
_EVENTS = {
    "BEGIN": ("started",),
    "END": ("ended", "failed"),
    "ALL": ("started", "ended", "failed"),
    **dict.fromkeys(("FAIL", "TIME_LIMIT", "INVALID_DEPEND"), ("failed",)),
    **dict.fromkeys(("NONE", "ARRAY_TASKS", "STAGE_OUT"), ()),
}
# Without these, the job would find neither its daemon nor the folder for its log.
_ALWAYS_KEPT = rb"HOME|USER|LOGNAME|SHELL|GPUD_SOCKET|XDG_(RUNTIME_DIR|STATE_HOME)"
_PLAIN_PATH = b"/usr/local/bin:/usr/bin:/bin"
_LOGIN_TIMEOUT = 10


class Cards(NamedTuple):
    """This is a number of cards, with the type that a cluster has for them."""

    number: int
    kind: str | None = None


class Signal(NamedTuple):
    """This is Slurm's warning before the time limit."""

    name: str
    before: int
    to_shell: bool


def number(value: str, least: int = 1) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", value) or int(value) < least:
        raise BadInput(f"{value[:80]!r} is not a whole number from {least} up")
    return int(value)


def cards(value: str) -> Cards:
    """Read `COUNT`, `TYPE` or `TYPE:COUNT`. Several of them with commas are added up."""
    each = []
    for part in value.split(","):
        found = re.fullmatch(r"([0-9]{1,4})|([^:]+)(?::([0-9]{1,4}))?", part)
        if found is None:
            raise BadInput(f"{value[:80]!r} is not a number of cards")
        each.append(Cards(int(found[1] or found[3] or 1), found[2]))
    kinds = dict.fromkeys(part.kind for part in each if part.kind)
    return Cards(sum(part.number for part in each), ",".join(kinds) or None)


def time(value: str) -> str | None:
    """Turn `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S` into a value for gpud's --time."""
    if re.fullmatch("[0:-]+|-1|infinite|unlimited", value.lower()):
        return None
    if (found := re.fullmatch(_TIME, re.sub("-$", "-0", value))) is None:
        raise BadInput(f"{value[:80]!r} is not a time in Slurm's format, like 90 or 1-12:00:00")
    days, *parts = found.groups()
    units = "hms" if days or parts[2] else "ms"
    amounts = (f"{amount or 0}{unit}" for amount, unit in zip(parts, units, strict=False))
    return f"{days or 0}d{''.join(amounts)}"


def memory(value: str) -> int:
    """Return the bytes in a size, which is in megabytes if it has no unit. 0 means no limit."""
    if re.fullmatch("0+[A-Za-z]*", value):
        return 0
    return parse_size(f"{value}M" if value.isdecimal() else value)


def signal(value: str) -> Signal | None:
    """Read `[B:]NAME[@SECONDS]`. With 0 seconds Slurm sends nothing."""
    found = re.fullmatch(r"(?i)(?:([BR]{1,2}):)?(\w{1,20})(?:@([0-9]{1,5}))?", value)
    if found is None:
        raise BadInput(f"{value[:80]!r} is not a signal and a time, like USR1@90 or B:USR1@90")
    if (name := signal_name("--signal", found[2])) not in CATCHABLE:
        raise BadInput(f"gpud warns with one of {', '.join(CATCHABLE)}")
    before = int(found[3] or 60)
    return Signal(str(name), before, "B" in (found[1] or "").upper()) if before else None


def mail_events(value: str) -> tuple[list[str], list[str]]:
    """Return gpud's events for a --mail-type, and the types for which it has none."""
    kinds = value.upper().split(",")
    events = [event for kind in kinds for event in _EVENTS.get(kind, ())]
    return events, [kind[:40] for kind in kinds if kind not in _EVENTS]


def begin(value: str, now: float) -> float | None:
    """Return the moment that --begin names, or None if that has come."""
    typed = value.strip().lower()
    if later := re.fullmatch(
        rf"now(?:\s*\+([0-9]{{1,9}})\s*(?:({'|'.join(_SECONDS_IN)})s?)?)?", typed
    ):
        moment = now + int(later[1] or 0) * _SECONDS_IN[later[2] or "second"]
    else:
        try:
            moment = _on_the_calendar(typed, now)
        except (ValueError, OverflowError):
            raise BadInput(
                f"{value[:80]!r} is not a time, like 22:00, now+2hours or 2027-01-15T09:00"
            ) from None
    if moment >= END_OF_TIME:
        raise BadInput(f"{value[:80]!r} is too far ahead")
    return moment if moment > now else None


def _on_the_calendar(typed: str, now: float) -> float:
    """Read a day, a time of day or both. Without a day or a year, it is the next such time."""
    from datetime import datetime, timedelta  # Most submits have no --begin.

    present, since_midnight = datetime.fromtimestamp(now), timedelta()
    typed = re.sub("|".join(_HOURS), lambda name: f" {_HOURS[name[0]]}:00", typed)
    if clock := re.search(_CLOCK, typed):
        hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
        present.replace(hour=hour, minute=int(clock[2]), second=int(clock[3] or 0))
        since_midnight = timedelta(hours=hour, minutes=int(clock[2]), seconds=int(clock[3] or 0))
        typed = typed.replace(clock[0], "").strip().rstrip("t-")
    today = present.replace(hour=0, minute=0, second=0, microsecond=0)
    if clock and not typed:
        day = today + timedelta(days=today + since_midnight <= present)
    elif (date := re.fullmatch(_DATE, typed)) is None:
        raise ValueError
    elif date["iso"]:
        day = datetime.fromisoformat(date["iso"])
    elif date["named"]:
        day = today + timedelta(days=date["named"] == "tomorrow")
    else:
        month, number = int(date["month"]), int(date["day"])
        year = today.year + ((month, number) < (today.month, today.day))
        day = datetime(2000 + int(date["year"]) if date["year"] else year, month, number)
    return (day + since_midnight).timestamp()


def environment(export: str | None, env: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Return the environment that --export gives a job which is submitted from `env`."""
    # A value with a comma has quotes of its own, as in --export='A="1,2"'.
    items = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", export or "ALL")
    modes = {item.upper() for item in items} & {"ALL", "NONE", "NIL"}
    chosen = dict(env)
    if "ALL" not in modes:
        chosen = {name: value for name, value in env.items() if re.fullmatch(_ALWAYS_KEPT, name)}
        chosen[b"PATH"] = _PLAIN_PATH
        if "NIL" not in modes:
            chosen |= _at_login(chosen)
    for item in (item for item in items if item.upper() not in modes):
        name, equals, value = os.fsencode(item).partition(b"=")
        if equals and name:
            chosen[name] = re.sub(rb"""(?s)^(["'])(.*)\1$""", rb"\2", value)
        elif name in env:
            chosen[name] = env[name]
    return chosen


def _at_login(env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Return the variables of a new login, from which Slurm starts unless it exports them all."""
    import subprocess

    # The user's profile may print something too, so the variables follow a mark.
    command = [env.get(b"SHELL") or b"/bin/sh", b"-l", b"-c", b"printf '\\0\\0'; exec env -0"]
    try:
        printed = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LOGIN_TIMEOUT
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    entries = (entry.partition(b"=") for entry in printed.partition(b"\0\0")[2].split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}
