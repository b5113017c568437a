"""Python programs may write amounts as the command line does, and give a job in place of an id.

Each function here is told the argument's `name`, so that an error can name it.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from gpud.model.errors import BadInput, WrongType
from gpud.model.formats.quantities import (
    Ranges,
    parse_duration,
    parse_ids,
    parse_size,
    to_ranges,
)

T = TypeVar("T")

JobOrId = int | Mapping[str, Any]
Jobs = JobOrId | str | Iterable[JobOrId]
"""One job or id, several of them, or a range like `"41-80"`."""


def wrong_type(name: str, expected: str, value: object) -> WrongType:
    return WrongType(f"`{name}` must be {expected}, not {type(value).__name__}")


def check(name: str, value: object, kind: type, expected: str) -> None:
    """Raise WrongType unless the value is None or of that type. True and False are no numbers."""
    is_flag = isinstance(value, bool) and kind is not bool
    if value is not None and (is_flag or not isinstance(value, kind)):
        raise wrong_type(name, expected, value)


def whole_number(name: str, value: Any) -> int:
    """Return the value as an int. It may be of another whole-number type, such as NumPy's."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(name, "a whole number", value)
    return int(value)


def numbers(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise wrong_type(name, "a list of whole numbers", value)
    return tuple(whole_number(name, each) for each in value)


def text(name: str, value: Any) -> str | None:
    check(name, value, str, "a text")
    return None if value is None else str(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(name, "True or False", value)
    return value


def optional(converter: Callable[[str, Any], T]) -> Callable[[str, Any], T | None]:
    """Return a converter that also accepts None."""
    return lambda name, value: None if value is None else converter(name, value)


def seconds(name: str, value: Any) -> float | None:
    if isinstance(value, str):
        return _parsed(name, parse_duration, value)
    if hasattr(value, "total_seconds"):
        return float(value.total_seconds())
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    raise wrong_type(name, 'a number of seconds or a text like "2h"', value)


def size(name: str, value: Any) -> int | None:
    if isinstance(value, str):
        return _parsed(name, parse_size, value)
    if value is None or (hasattr(value, "__index__") and not isinstance(value, bool)):
        return value and int(value)
    raise wrong_type(name, 'a whole number of bytes or a text like "8G"', value)


def moment(name: str, value: Any, *, past: bool = False) -> float | None:
    """Return a time as seconds since 1970. A text means a time to come, unless it is `past`."""
    if isinstance(value, str):
        import time

        from gpud.model.formats.times import parse_past, parse_when

        parse = parse_past if past else parse_when
        return _parsed(name, lambda typed: parse(typed, time.time()), value)
    if hasattr(value, "timestamp"):
        return float(value.timestamp())
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    raise wrong_type(name, 'a Unix time, a datetime or a text like "22:00"', value)


def signal_name(name: str, value: object) -> str | None:
    """Return a signal's name without SIG. It may be given as `usr1`, `SIGUSR1` or a number."""
    if value is None:
        return None
    import signal

    check(name, value, int if isinstance(value, int) else str, 'a signal, like "USR1"')
    text = str(value.value if isinstance(value, signal.Signals) else value).strip().upper()
    by_number = {str(known.value): known.name for known in signal.Signals}
    return by_number.get(text, text).removeprefix("SIG")


def job_id(name: str, value: Any) -> int:
    if isinstance(value, Mapping) and "id" in value:
        value = value["id"]
    # A job finds its own id as text, in $GPUD_JOB_ID.
    if isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) < 16:
        return int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(name, "a job or its id", value)
    if not 0 <= value < 10**15:
        raise BadInput(f"`{name}` is {value}, which cannot be the id of a job")
    return int(value)


def job_ids(name: str, value: Any) -> list[int]:
    if isinstance(value, str):
        return _parsed(name, lambda typed: parse_ids([typed]), value)
    is_job = isinstance(value, Mapping) and "id" in value
    if is_job or isinstance(value, bytes) or not isinstance(value, Iterable):
        return [job_id(name, value)]
    return [job_id(name, each) for each in value]


def job_ranges(name: str, value: Any) -> Ranges:
    """Return the ids of `Jobs` as ranges. The value may also be pairs of first and last ids."""
    if isinstance(value, tuple | list) and all(isinstance(each, tuple | list) for each in value):
        if any(len(pair) != 2 for pair in value):
            raise BadInput(f"`{name}` must be a list of jobs, or of [first, last] ids")
        return tuple((whole_number(name, a), whole_number(name, b)) for a, b in value)
    return to_ranges(job_ids(name, value))


def convert(record: object, **converters: Callable[[str, Any], object]) -> None:
    """Convert these fields of a frozen dataclass, each with its function."""
    for name, converter in converters.items():
        object.__setattr__(record, name, converter(name, getattr(record, name)))


def _parsed(name: str, parse: Callable[[str], T], typed: str) -> T:
    try:
        return parse(typed)
    except BadInput as error:
        raise BadInput(f"`{name}`: {error}") from None
