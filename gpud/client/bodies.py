"""This module turns the client's arguments into the paths, queries and JSON of its requests."""

import os
from collections.abc import Iterable, Mapping, Sequence

from gpud.model.formats import arguments
from gpud.model.formats.arguments import JobOrId, Jobs
from gpud.model.formats.json import Json
from gpud.model.formats.text import to_wire

Word = str | bytes | os.PathLike[str]
Env = Mapping[str, str] | Mapping[bytes, bytes]

_UNRESERVED = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~"


def word(name: str, value: Word) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise arguments.wrong_type(name, "a text or a path", value)
    return to_wire(value)


def command(words: Sequence[Word]) -> list[str]:
    if isinstance(words, str | bytes) or not isinstance(words, Iterable):
        raise arguments.wrong_type("command", 'a list of words, like ["python", "train.py"]', words)
    return [word(f"command[{position}]", each) for position, each in enumerate(words)]


def state_list(states: object) -> str:
    names = list(states) if isinstance(states, Iterable) else [states]
    if not all(isinstance(name, str) for name in names):
        raise arguments.wrong_type("states", 'a text or a list of texts, like ["failed"]', states)
    return states if isinstance(states, str) else ",".join(map(str, names))


def job_path(job: JobOrId) -> str:
    return f"/v1/jobs/{arguments.job_id('job_id', job)}"


def job_ids(jobs: Jobs) -> list[int]:
    return arguments.job_ids("ids", jobs)


def query(**values: object) -> str:
    given = {
        name: value for name, value in values.items() if value is not None and value is not False
    }
    return "&".join(f"{name}={_quoted(str(value))}" for name, value in given.items())


def _quoted(text: str) -> str:
    """Do as `urllib.parse.quote_plus` does, whose import would add a tenth to a `squeue`."""
    escaped = (chr(byte) if byte in _UNRESERVED else f"%{byte:02X}" for byte in text.encode())
    return "".join(escaped).replace("%20", "+")


def period(since: object, until: object) -> dict[str, float | None]:
    return {
        "since": arguments.moment("since", since, past=True),
        "until": arguments.moment("until", until, past=True),
    }


def card_list(cards: Iterable[int] | None) -> list[int] | None:
    return None if cards is None else list(arguments.numbers("cards", cards))


def selection(ids: Jobs | None) -> Json:
    return {"all": True} if ids is None else {"ids": job_ids(ids)}
