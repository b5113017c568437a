"""This module makes the JSON of the requests that queue jobs, from the model's dataclasses.

`Client` imports it late. Importing `dataclasses` and defining those classes takes longer than all
else that a command like `gpud status` does.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from gpud.client import bodies, programs
from gpud.client.bodies import Env, Word
from gpud.model.cards.shares import without_share
from gpud.model.code import Code
from gpud.model.formats import arguments
from gpud.model.formats.json import Json
from gpud.model.formats.text import to_wire
from gpud.model.options import Options
from gpud.model.request import Request
from gpud.model.sweep import Spread


def job(
    kind: str,
    command: Sequence[Word],
    request: Request | None,
    options: Options | None,
    sweep: Spread | None,
    cwd: Word | None,
    env: Env | None,
) -> Json:
    """Return the fields that say what a job runs, where, and on which terms."""
    arguments.check("request", request, Request, "a Request")
    arguments.check("options", options, Options, "an Options")
    arguments.check("sweep", sweep, Spread, "a Spread")
    place = context(cwd, env)
    if sweep is not None:
        grid = {name: tuple(map(to_wire, values)) for name, values in sweep.grid.items()}
        sweep = replace(sweep, grid=grid)
    words, options = bodies.command(command), options or Options()
    if kind == "job" and not options.programs:
        found = programs.of_command(words, place["cwd"], place["env"], sweep.lines if sweep else ())
        options = replace(options, programs=found)
    return {
        "kind": kind,
        "request": _without_defaults(request or Request()),
        "command": words,
        "context": place,
        "options": _without_defaults(options),
        "sweep": sweep and asdict(sweep),
    }


def reservation(request: Request) -> Json:
    if not isinstance(request, Request):
        raise arguments.wrong_type("request", "a Request", request)
    return {"kind": "reservation", "request": _without_defaults(request)}


def rerun(code: Mapping[str, Code], env: Env | None) -> Json:
    states = {folder: asdict(state) for folder, state in code.items()}
    return {"code": states, "context": context("/", env)}


def context(cwd: Word | None, env: Env | None) -> Json:
    """Return a job's directory, environment and umask, which by default are this process's."""
    arguments.check("env", env, Mapping, "a dict of variables")
    variables = without_share(os.environb) if env is None else env
    return {
        "cwd": os.path.abspath(bodies.word("cwd", os.getcwdb() if cwd is None else cwd)),
        "env": {
            bodies.word("env", name): bodies.word(f"env[{name!r}]", v)
            for name, v in variables.items()
        },
        "umask": _umask(),
    }


def _without_defaults(fields: Request | Options) -> Json:
    """Return only the fields that were set, since an older daemon refuses an unknown field."""
    defaults = asdict(type(fields)())
    return {name: value for name, value in asdict(fields).items() if value != defaults[name]}


def _umask() -> int:
    """Return the umask. `os.umask` would set it too, which races with other threads."""
    with open("/proc/self/status", "rb") as status:
        return int(status.read().split(b"\nUmask:")[1].split()[0], 8)
