"""This module says where gpud's files are, for the system daemon and for a personal one."""

import os
import posixpath
from collections.abc import Mapping

SYSTEM_SOCKET = "/run/gpud/gpud.sock"
SYSTEM_CONFIG = "/etc/gpud/config.toml"
SYSTEM_STATE = "/var/lib/gpud"
LOGIN_FENCE = "/sys/fs/bpf/gpud-logins"
"""The kernel fences logins for as long as this file exists."""
LOGIN_MESSAGE = "/run/motd.d/gpud"
"""pam_motd prints this once at each login that has a terminal."""


def personal_socket() -> str:
    if runtime := _xdg_path(os.environ, "XDG_RUNTIME_DIR"):
        return f"{runtime}/gpud/gpud.sock"
    return f"/tmp/gpud-{os.geteuid()}/gpud.sock"


def find_socket() -> str:
    """Return the socket that a client connects to. The system's goes before a personal one."""
    if chosen := os.environ.get("GPUD_SOCKET"):
        return chosen
    own = personal_socket()
    return own if os.path.exists(own) and not os.path.exists(SYSTEM_SOCKET) else SYSTEM_SOCKET


def is_personal() -> bool:
    """Return whether this user's commands are meant for a daemon of their own."""
    has_system = os.path.exists(SYSTEM_SOCKET) or os.path.exists(SYSTEM_CONFIG)
    return os.geteuid() != 0 and (find_socket() != SYSTEM_SOCKET or not has_system)


def default_socket() -> str:
    """Return where `gpud serve` listens unless it is told otherwise."""
    return os.environ.get("GPUD_SOCKET") or (personal_socket() if os.geteuid() else SYSTEM_SOCKET)


def default_config() -> str:
    if os.geteuid() == 0:
        return SYSTEM_CONFIG
    base = _xdg_path(os.environ, "XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return f"{base}/gpud/config.toml"


def default_state(host: str) -> str:
    if os.geteuid() == 0:
        return SYSTEM_STATE
    # Homes are often shared between boxes.
    return f"{user_state(os.environ, os.path.expanduser('~'))}/daemon-{host}"


def user_state(env: Mapping[str, str], home: str) -> str:
    """Return the folder in which gpud keeps a user's own files, such as logs."""
    base = _xdg_path(env, "XDG_STATE_HOME") or posixpath.join(
        _xdg_path(env, "HOME") or home, ".local/state"
    )
    return f"{base}/gpud"


def run_address(key: str) -> str:
    """Return the abstract socket on which a `gpud run` waits for its supervisor."""
    return f"\0gpud-run-{key}"


def _xdg_path(env: Mapping[str, str], name: str) -> str | None:
    """Return the path in a variable. The XDG specification says to ignore a relative one."""
    value = env.get(name, "")
    return value if value.startswith("/") else None
