"""This module lists the verbs, in the groups and the order in which `gpud --help` shows them."""

from collections.abc import Callable
from importlib import import_module

GROUPS = {
    "Everyday commands": ("submit", "run", "status", "queue", "logs", "cancel"),
    "More commands for jobs": ("show", "why", "wait", "rerun", "notify"),
    "Changing jobs": ("edit", "extend", "hold", "unhold", "signal"),
    "Reservations and notebooks": ("reserve", "env", "release", "kernel"),
    "For Slurm's scripts and launchers": ("slurm",),
    "How the cards are used": ("top", "fairshare", "report"),
    "Trying gpud": ("demo", "replay"),
    "For admins: setting up a box": ("install", "uninstall", "serve", "doctor", "selftest"),
    "For admins: cards and boxes": ("drain", "undrain", "join", "forget"),
    "For admins: backups": ("backup", "restore"),
}
VERBS = tuple(verb for group in GROUPS.values() for verb in group)
# Only gpud itself runs these.
HIDDEN = ("in-snapshot", "for-acquire", "check-reload")
TAKE_A_COMMAND = ("submit", "run", "in-snapshot")
# A verb is the function of its name, in the module of its name, unless it is in one of these.
_FAMILIES = {
    "run": ("for-acquire",),
    "edit": ("extend",),
    "hold": ("unhold",),
    "reservations": ("reserve", "env", "release"),
    "serve": ("demo", "check-reload"),
    "backup": ("restore",),
    "install": ("uninstall",),
    "drain": ("undrain",),
    "lab": ("join", "forget"),
}


def function(verb: str) -> Callable[..., None]:
    """Import and return the function that carries out the verb."""
    name = verb.replace("-", "_")
    module = next((family for family, verbs in _FAMILIES.items() if verb in verbs), name)
    found: Callable[..., None] = getattr(import_module(f"gpud.cli.commands.{module}"), name)
    return found
