"""This module makes and removes the links, and keeps them out of the way of a real Slurm."""

import os
from collections.abc import Iterator

from gpud.cli.slurm import COMMANDS
from gpud.model.errors import Refused


def link(folder: str, program: str) -> None:
    """Link every command in the folder to the program, or else change nothing."""
    paths = [os.path.join(folder, name) for name in COMMANDS]
    taken = [path for path in paths if os.path.lexists(path)]
    on_path = (path for name in COMMANDS for path in found_on_path(name))
    if other := next((path for path in (*taken, *on_path) if not is_ours(path)), None):
        raise Refused(
            f"{other} is not gpud's, and gpud never hides a real Slurm, so no link was made\n"
            "`gpud submit job.sh` runs a Slurm script without these links"
        )
    os.makedirs(folder, exist_ok=True)
    for path in paths:
        # A program that calls the command at this moment must still find it.
        os.symlink(program, new := f"{path}.{os.getpid()}")
        os.replace(new, path)


def unlink(folder: str) -> list[str]:
    """Remove gpud's links from the folder, and return the names that they had."""
    ours = [name for name in COMMANDS if is_ours(os.path.join(folder, name))]
    for name in ours:
        os.unlink(os.path.join(folder, name))
    return ours


def is_ours(path: str) -> bool:
    """Return whether the path leads to a `gpud`, even to one that has been uninstalled."""
    return os.path.islink(path) and os.path.basename(os.path.realpath(path)) == "gpud"


def found_on_path(name: str) -> Iterator[str]:
    for folder in os.get_exec_path():
        path = os.path.abspath(os.path.join(folder, name))
        if os.access(path, os.X_OK) and os.path.isfile(path):
            yield path


def shadowed_by(link: str) -> str | None:
    """Return the real command that this link hides, if Slurm came after the link was made.

    The links in a job's own folder do hide it, as a real srun would take the job's id for Slurm's.
    """
    link = os.path.abspath(link)
    if os.path.dirname(link) == os.environ.get("GPUD_SLURM_FOLDER"):
        return None
    found = list(found_on_path(os.path.basename(link)))
    other = next((path for path in found if not is_ours(path)), None)
    return other if other and link in found[: found.index(other)] else None
