"""Each job id and each user name on a page is a link. All are relative to the overview."""

import re
from collections.abc import Collection, Iterator
from urllib.parse import quote

_BEFORE_IDS = r"#|\b(?:[Jj]obs?|[Rr]eservation|[Bb]ooking|run|after|end of) "
_IDS = rf"(?:{_BEFORE_IDS})(?P<ids>\d+(?:[-,]\d+)*)\b"


def job_address(job_id: int | str) -> str:
    return f"jobs/{job_id}"


def user_address(name: str) -> str:
    return f"users/{quote(name, safe='', errors='replace')}"


def pieces(sentence: str, users: Collection[str]) -> Iterator[tuple[str, str | None]]:
    """Split one of gpud's sentences, and give each id and each of these users its address."""
    names = "|".join(map(re.escape, sorted(filter(None, users), key=len, reverse=True))) or "(?!)"
    name = rf"(?<=\b(?:by|to|of) )(?:{names})(?![\w@-]|\.\w)|(?<!\S)(?:{names})(?='s )"
    done = 0
    for found in re.finditer(f"(?P<name>{name})|{_IDS}", sentence):
        yield sentence[done : found.start("name" if found["name"] else "ids")], None
        if found["name"]:
            yield found["name"], user_address(found["name"])
        else:
            for part in re.split("([-,])", found["ids"]):
                yield part, job_address(part) if part.isdigit() else None
        done = found.end()
    yield sentence[done:], None
