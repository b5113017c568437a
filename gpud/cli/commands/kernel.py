"""`gpud kernel` adds a Jupyter kernel that is a `gpud run`.

A kernel never sees what a shell has exported, so `gpud env` cannot give it cards.
"""

import json
import os
import re
import shutil
import subprocess
import zlib
from pathlib import Path
from typing import Annotated

import typer

from gpud.cli import options
from gpud.cli.launch import invocation
from gpud.cli.launch.notebook.start import start_kernel
from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.output import console
from gpud.model.errors import BadInput, Refused
from gpud.model.request import Request

_KEPT_VARIABLES = ("PATH", "CONDA_PREFIX", "VIRTUAL_ENV", "LD_LIBRARY_PATH", "GPUD_SOCKET")


def kernel(
    action: Annotated[str, typer.Argument(metavar="install", hidden=True)],
    resources: RequestFlags,
    name: options.Name = None,
    python: Annotated[
        str | None, options.option("--python", "PATH", "Use this Python, not the one on your PATH.")
    ] = None,
    connection_file: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Add a Jupyter kernel that gets its cards from gpud.

    The kernel uses the Python environment that is active now, and appears in JupyterLab and VS
    Code. Its cards are given back when it shuts down. On a full box it keeps its place in the
    queue, and tells you when to restart it.

    \b
    Examples:
      gpud kernel install
      gpud kernel install --shared --gpu-mem 6G
      gpud kernel install --gpu-mem 24G --name big
    """
    request = resources.to_request()
    if action == "install":
        _install(request, _to_arguments(resources), name, _find_python(python))
    elif action == "start" and python and connection_file:
        raise typer.Exit(start_kernel(request, name, python, connection_file))
    else:
        raise BadInput("`gpud kernel` has only one action: run `gpud kernel install`")


def _to_arguments(resources: RequestFlags) -> list[str]:
    """Return the flags as they would be typed."""
    values = vars(resources) | {"card": ",".join(resources.card or ()) or None}
    shared = ["--shared"] if values.pop("shared") else []
    given = {name.replace("_", "-"): value for name, value in values.items() if value is not None}
    return [f"--{flag}={value}" for flag, value in given.items()] + shared


def _find_python(given: str | None) -> str:
    found = shutil.which(given) if given else shutil.which("python") or shutil.which("python3")
    if found is None:
        raise Refused(f"cannot find {given or 'python on your PATH'}: activate your environment")
    probe = "import importlib.util as u, sys; sys.exit(not u.find_spec('ipykernel'))"
    if subprocess.run([found, "-c", probe], capture_output=True).returncode:
        raise Refused(f"{found} has no ipykernel: run `{found} -m pip install ipykernel`")
    return os.path.abspath(found)


def _install(request: Request, flags: list[str], name: str | None, python: str) -> None:
    """Write the kernelspec, after checking that this box could grant the request."""
    console.connect().submit([python], request, kind="run", dry_run=True)
    environment = Path(python).parent.parent
    title = environment.parent.name if environment.name.startswith(".") else environment.name
    name = name or f"{title}, {request.describe()}"
    start = ["kernel", "start", *flags, f"--name={name}", f"--python={python}"]
    kept = {key: os.environ[key] for key in _KEPT_VARIABLES if key in os.environ}
    spec = {
        "argv": [*invocation.own_command(), *start, "--connection-file={connection_file}"],
        "display_name": f"gpud: {name}",
        "language": "python",
        "env": {key: value.replace("$", "$$") for key, value in kept.items()},
    }
    slug = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")[:100]
    # Jupyter allows only ASCII here, which may leave nothing to tell two names apart.
    slug += "" if name.isascii() else f"{zlib.crc32(os.fsencode(name)):x}"
    folder = _kernels_folder() / f"gpud-{slug}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.json").write_text(json.dumps(spec, indent=1))
    print(folder.name)
    console.say(f'In Jupyter, choose the kernel "{spec["display_name"]}". It is saved in {folder}.')


def _kernels_folder() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(os.environ.get("JUPYTER_DATA_DIR") or Path(data, "jupyter"), "kernels")
