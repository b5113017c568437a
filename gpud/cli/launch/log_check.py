"""A submit checks, as the user, that each job will be able to write the log that --output names."""

import os
import pwd
import re
from collections.abc import Iterator
from functools import cache

from gpud.cli.output import console
from gpud.model.errors import Refused
from gpud.model.formats.quantities import count
from gpud.model.jobs import log_paths
from gpud.model.jobs.naming import MAX_NAME, default_name
from gpud.model.sweep import Spread

# The ids are not known yet, and a folder that is named after one will be new.
_UNUSED_ID = 1_987_654_321
_MAX_NAME_BYTES = 255


def check(
    pattern: str,
    name: str | None,
    command: list[str],
    sweep: Spread | None,
    host: str | None,
    flag: str = "--output",
) -> list[str]:
    """Refuse an --output to which any of the jobs could not write. Return any warnings."""
    cwd, codes = os.getcwd(), log_paths.codes(pattern)
    box = host or (console.connect().status()["host"] if "N" in codes else "")
    user = pwd.getpwuid(os.geteuid()).pw_name if "u" in codes else ""
    each = _facts(log_paths.Facts(cwd, name or "", user, box), command, sweep)
    patterns = dict.fromkeys(log_paths.with_facts(pattern, facts) for facts in each)
    paths = [log_paths.with_ids(filled, _UNUSED_ID, _UNUSED_ID) for filled in patterns]
    for path in paths:
        # Another box has the job's directory too, but its other folders may differ from ours.
        on_this_box = host is None or path.startswith(os.path.join(cwd, ""))
        if problem := _never_a_log(path) or (on_this_box and _cannot_write(path)):
            raise Refused(f"{flag} {pattern!r}: {problem}")
    may_mix = sweep and sweep.at_once != 1 and codes.isdisjoint("jJ")
    return list(_sharing(paths, sweep, flag)) if sweep and may_mix else []


def _facts(
    shared: log_paths.Facts, command: list[str], sweep: Spread | None
) -> Iterator[log_paths.Facts]:
    """Yield the facts of each job. Those of --from have no name until they get their line's."""
    if sweep is None:
        yield shared
        return
    for task in sweep.tasks():
        name = shared.name or default_name((*command, sweep.lines[task.index]))
        yield shared._replace(name=task.fill(name)[:MAX_NAME], task=task)


def _never_a_log(path: str) -> str | None:
    if os.path.basename(path) in ("", ".", "..") or os.path.isdir(path):
        return f"{_shown(path)} is a folder: name a file"
    if re.match(r"/dev/(std|fd/|tty$)|/proc/(thread-)?self/", os.path.abspath(path)):
        return "that would not reach your terminal: use `gpud run` or `gpud logs -f`"
    if any(len(os.fsencode(part)) > _MAX_NAME_BYTES for part in path.split("/")):
        return f"a file or folder would have a name of over {_MAX_NAME_BYTES} bytes: shorten it"
    return None


def _cannot_write(path: str) -> str | None:
    if not os.path.exists(path):
        return _cannot_add_to(os.path.dirname(path))
    return None if os.access(path, os.W_OK) else f"you cannot write to {_shown(path)}"


@cache
def _cannot_add_to(folder: str) -> str | None:
    """Return why no file could be made in the folder, even after making what is missing of it."""
    if not os.path.lexists(folder):
        return _cannot_add_to(os.path.dirname(folder))
    if not os.path.isdir(folder):
        return f"{_shown(folder)} is not a folder: choose another path"
    # Root may write anywhere by its rights, but these file systems take no new file.
    if re.match(r"/(proc|sys)(/|$)", folder) or not os.access(folder, os.W_OK | os.X_OK):
        return f"you cannot write to the folder {_shown(folder)}: choose another path"
    return None


def _sharing(paths: list[str], sweep: Spread, flag: str) -> Iterator[str]:
    """Yield a warning if jobs of the sweep have the same log, unless it is like /dev/null."""
    logs = {os.path.normpath(path) for path in paths}
    if len(logs) < sweep.size and any(
        os.path.isfile(log) or not os.path.exists(log) for log in logs
    ):
        yield (
            f"The {sweep.size:,} jobs share {count(len(logs), 'log')}, so their lines will be "
            f"mixed. To give each its own, put %j in {flag}."
        )


def _shown(path: str) -> str:
    relative = path.removeprefix(os.path.join(os.getcwd(), ""))
    return repr(relative.replace(str(_UNUSED_ID), "ID") or ".")
