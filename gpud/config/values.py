"""Each function here checks and converts one kind of value that a setting can have."""

import json
import math
import re
from collections.abc import Callable
from datetime import date, datetime, time
from typing import NamedTuple

from gpud.model.errors import BadInput
from gpud.model.formats.quantities import MIB, format_duration, parse_duration, parse_size
from gpud.model.jobs.notice import check_target
from gpud.model.options import ANY_HOST, HOST_NAME
from gpud.model.request import PROFILE_NAME


class Address(NamedTuple):
    """An Address is a host and a TCP port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(value: object) -> Address:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):([0-9]{1,5})", text(value), re.ASCII)
    if match is None or int(match[3]) > 65535:
        raise BadInput(f"{value!r} is not HOST:PORT, like 127.0.0.1:19835")
    return Address(match[1] or match[2] or "0.0.0.0", int(match[3]))


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise BadInput(f"expected text in quotes, not {value!r}")
    return value.strip()


def path(value: object) -> str:
    if not text(value).startswith("/"):
        raise BadInput(f"expected an absolute path, not {value!r}")
    return text(value)


def secret_file(value: object) -> str:
    """Return the path of a secret. The error does not repeat it, as it may be the secret itself."""
    try:
        return path(value)
    except BadInput:
        raise BadInput("expected the absolute path of a file, and not what is in it") from None


def host(value: object) -> str:
    if not re.fullmatch(HOST_NAME, text(value)):
        raise BadInput(f"{value!r} is not a host name: use letters, digits, dots and hyphens")
    if text(value) == ANY_HOST:
        raise BadInput(f"`--host {ANY_HOST}` means any box, so this one needs another name")
    return text(value)


def database_url(value: object) -> str:
    """Return the URL as libpq wants it. The error does not repeat it, as it has a password.

    An unescaped @ or / is refused, because libpq would take part of the password for the host.
    """
    user, place = r"([^@/?\s]*@)?", r"(\[[^\]@\s]+\]|[^@/?:,\s]*)(:[0-9]{1,5})?"
    form = rf"postgres(?:ql)?(?:\+psycopg2?)?(://{user}{place}(,{place})*([/?][^@\s]*)?)"
    found = isinstance(value, str) and re.fullmatch(form, value.strip())
    if not found or not found[1].isprintable() or re.search("%(?![0-9A-Fa-f]{2})", found[1]):
        raise BadInput(
            "expected postgresql://USER:PASSWORD@HOST/DATABASE, "
            "with %40 for an @ in the password, %2F for a /, %3F for a ?, %25 for a % "
            "and %20 for a space"
        )
    return f"postgresql{found[1]}"


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"expected true or false, without quotes, not {value!r}")
    return value


def integer(minimum: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if type(value) is not int or value < minimum:
            wanted = f"a whole number of {minimum} or more"
            raise BadInput(f"expected {wanted}, without quotes, not {value!r}")
        return value

    return parse


def positive_number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        hint = ", without quotes" if isinstance(value, str) else ""
        raise BadInput(f"expected a number above 0{hint}, not {value!r}")
    return float(value)


def names(value: object) -> frozenset[str]:
    if not isinstance(value, list):
        raise BadInput(f'expected a list, like ["a", "b"], not {value!r}')
    return frozenset(map(text, value))


def size(value: object) -> int:
    return parse_size(str(value))


def size_from_1m(value: object) -> int:
    if (amount := size(value)) < MIB:
        raise BadInput(f"{value!r} is too small: the minimum is 1M. For no limit, remove the line")
    return amount


def duration(minimum: float = 0) -> Callable[[object], float]:
    def parse(value: object) -> float:
        seconds = parse_duration(str(value))
        if seconds < minimum:
            raise BadInput(f"{value!r} is too short: the minimum is {format_duration(minimum)}")
        return seconds

    return parse


def last_moment(value: object) -> float:
    """Return a date and time as seconds since 1970. A date alone means the end of that day.

    A time like "friday" is refused, because each reload would move it.
    """
    typed = value.isoformat() if isinstance(value, date | time) else str(value).strip()
    try:
        if not re.match("[0-9]{4}-[0-9]{2}-[0-9]{2}($|[ T])", typed):
            raise ValueError
        moment = datetime.fromisoformat(typed if len(typed) > 10 else f"{typed} 23:59:59")
        return moment.astimezone().timestamp()
    except (ValueError, OverflowError, OSError):
        example = '2027-01-15 or "2027-01-15 18:00"'
        raise BadInput(f"expected a date, like {example}, not {typed[:100]!r}") from None


def one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if value not in choices:
            raise BadInput(f"expected one of {', '.join(map(json.dumps, choices))}, not {value!r}")
        return str(value)

    return parse


def some_of(*choices: str) -> Callable[[object], frozenset[str]]:
    return lambda value: frozenset(map(one_of(*choices), sorted(names(value))))


def token(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch("[!-~]{16,1000}", value.strip()):
        raise BadInput(
            "a token must be 16 or more characters with no spaces: try `openssl rand -hex 16`"
        )
    return value.strip()


def targets(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(url, str) for url in value):
        raise BadInput('expected a list, like ["tgram://TOKEN/CHAT"]')
    return tuple(map(check_target, value))


def fraction(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise BadInput(f"expected a number from 0 to 1, without quotes, not {value!r}")
    return float(value)


def by_model(value: object) -> dict[str, float]:
    if not isinstance(value, dict) or not all(re.search("[0-9A-Za-z]", key) for key in value):
        raise BadInput(f"expected a number for each model, like {{ A100 = 2 }}, not {value!r}")
    return {part: positive_number(number) for part, number in value.items()}


def cards(value: object) -> frozenset[str]:
    if value in ("all", ["all"]):
        return frozenset(["all"])
    if not isinstance(value, list):
        raise BadInput(f'expected "all" or a list of cards, like [0, 1], not {value!r}')
    return frozenset(map(_card, value))


def cards_or_models(value: object) -> frozenset[str]:
    if not isinstance(value, list) or not all(type(item) in (int, str) for item in value):
        raise BadInput(f'expected a list of cards or models, like [4, "T400"], not {value!r}')
    return frozenset(_card(item) if isinstance(item, int) else text(item) for item in value)


def layouts(value: object) -> dict[str, tuple[str, ...]]:
    if not isinstance(value, dict) or not all(row and type(row) is list for row in value.values()):
        example = '{ 0 = ["3g.20gb", "2g.10gb"] }'
        raise BadInput(f"expected a list of slices for each card, like {example}, not {value!r}")
    return {_card(card): tuple(map(_profile, slices)) for card, slices in value.items()}


def _card(value: object) -> str:
    word = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,4}|GPU-[\w-]{1,64}", word, re.ASCII):
        raise BadInput(f"{value!r} is neither a card's index nor its UUID: see `nvidia-smi -L`")
    return str(int(word)) if word.isdecimal() else word


def _profile(value: object) -> str:
    if not re.fullmatch(PROFILE_NAME, name := text(value).lower()):
        raise BadInput(f"{value!r} is not a MIG profile: write it like 1g.10gb")
    return name
