"""These checks find what is wrong with this box, and give a fix for each. They change nothing."""

import contextlib
import os
import re
import shutil
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gpud import config
from gpud.config.fit import Misfit, misfits
from gpud.config.policy import policy_of
from gpud.config.secrets import read_secrets
from gpud.install import podman, programs, survey
from gpud.install.layout import Layout
from gpud.model.cards.card import Card, Sample, can_be_fenced
from gpud.model.errors import GpudError
from gpud.model.formats.quantities import GIB, MIB, count, format_ids, format_size
from gpud.model.planning.policy import Policy
from gpud.presentation import disk_text, window_text
from gpud.system import locations

_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_DRIVER_FIXES = {
    "no_driver": "Install NVIDIA's driver, 510 or newer, and check that nvidia-smi works",
    "driver_too_old": "Upgrade NVIDIA's driver to 510 or newer, and reboot",
    "driver_upgraded": (
        "Run `sudo gpud drain --until-reboot`, then reboot when the running jobs have ended. "
        "The queue then goes on by itself"
    ),
}
_NOT_FENCED = "so jobs are not fenced: they can open cards that they were not given"
_LOOK_AT_KERNEL_LOG = "Look for Xid lines in `sudo dmesg`. A reboot usually brings a card back"


@dataclass(frozen=True)
class Finding:
    """A finding is the result of one check. Its fields are those of `gpud doctor --json`."""

    check: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    fix: str | None = None


def examine(layout: Layout, status: Callable[[], Mapping[str, Any]]) -> Iterator[Finding]:
    """Yield the findings of every check. `status` asks the daemon for the box's status."""
    told: Mapping[str, Any] = {}
    with contextlib.suppress(GpudError):
        told = status()
    personal = locations.is_personal()
    usual = locations.default_config() if personal else locations.SYSTEM_CONFIG
    settings, finding = _read_config(layout.at(told.get("config_file") or usual), required=False)
    yield _unless_rejected(finding, told)
    sample = survey.read_cards(settings.gpus.timeout)
    if os.geteuid() != 0 and layout.login_message.exists() and driver(sample).status != "ok":
        detail = "it was not checked, because your login may be fenced from the cards"
        yield Finding("driver", "warning", detail, "sudo gpud doctor")
    else:
        yield driver(sample)
    if sample.cards:
        yield persistence(sample)
    yield from settings_fit(sample.cards, policy_of(settings), status)
    yield cgroups(layout)
    yield from fence(sample.cards)
    yield remove_ipc(programs.ask("busctl", "get-property", *_LOGIND, "RemoveIPC"))
    yield needrestart(layout)
    for misfit in podman.misfits(layout, sample.cards, policy_of(settings).mig):
        yield Finding(misfit.check, "warning", misfit.detail, misfit.fix)
    yield selinux(layout)
    yield daemon(status)
    with contextlib.suppress(GpudError):
        yield from records(box := status())
        yield from maintenance(box)
        yield from bookings(box)
        yield from selftest(box)
        yield from moving(box)
        yield from logins(box, layout)
        yield from lab(box)
    host = settings.cluster.host or socket.gethostname().partition(".")[0]
    usual = locations.default_state(host) if personal else locations.SYSTEM_STATE
    state = layout.at(told.get("state_dir") or settings.server.state_dir or usual)
    nearest = next(folder for folder in (state, *state.parents) if folder.exists())
    own, warnings = disk(str(state), shutil.disk_usage(nearest).free), list(nearly_full_disks(told))
    if own.status != "ok" or not warnings:
        yield own
    yield from warnings


def examine_config(path: Path) -> Iterator[Finding]:
    """Yield the findings for one config file, which need not be in use."""
    settings, finding = _read_config(path, required=True)
    yield finding
    if finding.status != "problem" and (cards := survey.read_cards(settings.gpus.timeout).cards):
        for misfit in misfits(cards, policy_of(settings)):
            yield Finding(misfit.check, "warning", misfit.detail, misfit.fix)


def _read_config(path: Path, *, required: bool) -> tuple[config.Config, Finding]:
    settings = config.Config()
    if not required and path.exists() and not os.access(path, os.R_OK):
        detail = f"{path} was not checked, because you may not read it"
        return settings, Finding("config", "warning", detail, "sudo gpud doctor")
    try:
        settings = config.load(path, required=required)
        if os.geteuid() == 0 or locations.is_personal():
            read_secrets(settings)
    except config.ConfigError as error:
        fix = "Correct the file" if required else f"Correct the file, then {_reload()}"
        return settings, Finding("config", "problem", str(error), fix)
    if complaint := next(config.unknown_names(settings), None):
        return settings, Finding("config", "warning", complaint, f"Check its spelling in {path}")
    detail = str(path) if path.exists() else f"there is no {path}, so the defaults apply"
    return settings, Finding("config", "ok", detail)


def _unless_rejected(of_file: Finding, box: Mapping[str, Any]) -> Finding:
    """Return the finding for the config file, or a problem if the daemon has rejected the file."""
    if not box.get("config_rejected"):
        return of_file
    error = of_file.detail if of_file.status == "problem" else box.get("config_error")
    cause = error or "`sudo gpud doctor` shows the error"
    detail = f"gpud runs on its last good config, as it rejected the new one: {cause}"
    fix = f"Correct the file if you have not, then {_reload()}"
    return Finding("config", "problem", detail, fix)


def _reload() -> str:
    if locations.is_personal():
        return "send your `gpud serve` SIGHUP, or start it again"
    return "run: sudo systemctl reload gpud"


def driver(sample: Sample) -> Finding:
    if sample.fault is not None:
        fix = _DRIVER_FIXES.get(sample.fault.code, _LOOK_AT_KERNEL_LOG)
        return Finding("driver", "problem", sample.fault.text, fix)
    if sample.card_faults or not sample.cards:
        faults = "; ".join(f"card {i}: {fault.text}" for i, fault in sample.card_faults.items())
        return Finding("driver", "problem", faults or "it lists no card", _LOOK_AT_KERNEL_LOG)
    return Finding("driver", "ok", f"{sample.driver}, {count(len(sample.cards), 'card')}")


def persistence(sample: Sample) -> Finding:
    off = [c.index for c in sample.cards if c.readings and c.readings.persistence_mode is False]
    if not off:
        return Finding("persistence", "ok", "on")
    which = f"card {format_ids(off)}"
    detail = f"persistence mode is off on {which}, so the first use of an idle card can be slow"
    fix = "Run `sudo nvidia-smi -pm 1`, and enable nvidia-persistenced to keep it on"
    return Finding("persistence", "warning", detail, fix)


def settings_fit(
    cards: Sequence[Card], policy: Policy, status: Callable[[], Mapping[str, Any]]
) -> Iterator[Finding]:
    """Check that the config suits the cards.

    If the daemon answers, its own config and cards are used, as it may have been given others.
    """
    try:
        box = status()
        found, budget = [Misfit(**misfit) for misfit in box["config_warnings"]], box["power_budget"]
    except (GpudError, KeyError):
        found, budget = list(misfits(cards, policy)) if cards else [], cards and policy.budget_watts
    yield from (Finding(misfit.check, "warning", misfit.detail, misfit.fix) for misfit in found)
    if budget and all(misfit.check != "power" for misfit in found):
        yield Finding("power", "ok", f"{budget:,.0f} W is enough for all cards at once")


def cgroups(layout: Layout) -> Finding:
    controllers = layout.at("/sys/fs/cgroup/cgroup.controllers")
    if not layout.at("/run/systemd/system").is_dir():
        detail = f"systemd is not running, {_NOT_FENCED}"
        fix = "To fence jobs, install gpud under systemd, on the machine and not in a container"
    elif not controllers.exists():
        detail = f"this box uses cgroup v1, {_NOT_FENCED}"
        fix = "Boot with systemd.unified_cgroup_hierarchy=1"
    elif missing := {"cpu", "memory"} - set(controllers.read_text().split()):
        detail = f"there is no {' or '.join(sorted(missing))} controller to enforce jobs' limits"
        fix = "Remove cgroup_disable= from the kernel's command line"
    elif not layout.at("/run/dbus/system_bus_socket").exists():
        detail, fix = f"there is no D-Bus, {_NOT_FENCED}", "Install dbus, then restart gpud"
    else:
        return Finding("cgroups", "ok", "v2 under systemd")
    return Finding("cgroups", "warning", detail, fix)


def fence(cards: Sequence[Card]) -> Iterator[Finding]:
    if not can_be_fenced(cards):
        detail = f"the driver gives the cards no device numbers, as under WSL, {_NOT_FENCED}"
        yield Finding("fence", "warning", detail, "To fence jobs, run Linux on the machine itself")


def remove_ipc(answer: str | None) -> Finding:
    """Check logind's RemoveIPC setting, given what busctl printed for it."""
    if answer != "b true":
        return Finding("RemoveIPC", "ok", "off" if answer else "logind is not running")
    detail = "it is on, so a logout deletes that user's /dev/shm files, which kills data loaders"
    fix = (
        "Set RemoveIPC=no in /etc/systemd/logind.conf, then: sudo systemctl restart systemd-logind"
    )
    return Finding("RemoveIPC", "warning", detail, fix)


def needrestart(layout: Layout) -> Finding:
    if not any(layout.at(f"/usr/{folder}/needrestart").exists() for folder in ("sbin", "bin")):
        return Finding("needrestart", "ok", "not installed")
    with contextlib.suppress(OSError):
        rules = layout.needrestart.read_text(errors="replace")
        if re.search(r"(?m)^[^#\n]*gpud-job-.*= *0", rules):
            return Finding("needrestart", "ok", "it leaves jobs alone")
    detail = "after a library update it restarts the units of jobs, which can kill them"
    fix = f"Run `sudo gpud install`, which writes {layout.needrestart}"
    return Finding("needrestart", "problem", detail, fix)


def selinux(layout: Layout) -> Finding:
    enforce = layout.at("/sys/fs/selinux/enforce")
    if not enforce.exists() or enforce.read_text().strip() != "1":
        return Finding("SELinux", "ok", "not enforcing")
    fix = f"If jobs do not start: sudo restorecon -R {layout.home}; sudo ausearch -m avc -ts recent"
    return Finding("SELinux", "warning", "it is enforcing, and gpud comes with no policy", fix)


def daemon(status: Callable[[], Mapping[str, Any]]) -> Finding:
    try:
        box = status()
    except GpudError as error:
        fix = "Run `sudo gpud install`. If gpud is installed already, see `journalctl -u gpud`"
        return Finding("socket", "problem", str(error).partition("\n")[0], fix)
    out_of_service = (card for card in box["cards"] if card["reason"])
    if unhealthy := [card for card in out_of_service if card.get("reason_code") != "maintenance"]:
        card = unhealthy[0]
        detail = f"gpud answers, but card {card['index']} is out of service: {card['reason']}"
        return Finding("socket", "warning", detail, "Fix the cause, then run: sudo gpud undrain")
    simulated = ", with simulated cards" if box["simulated"] else ""
    return Finding("socket", "ok", f"gpud {box['version']} answers{simulated}")


def records(box: Mapping[str, Any]) -> Iterator[Finding]:
    if error := box.get("storage_error"):
        fix = "Fix that first. Until then, no job starts and no end of a job is recorded"
        yield Finding("records", "problem", error, fix)
    if warning := box.get("records_warning"):
        yield Finding("records", "warning", warning, "Check the jobs in `gpud queue --all`")


def maintenance(box: Mapping[str, Any]) -> Iterator[Finding]:
    if (window := box.get("window")) and window["begun"]:
        fix = "Reboot when the work is done, or run" if window["until_reboot"] else "To end it, run"
        fix += ": sudo gpud undrain --window"
        yield Finding("maintenance", "warning", window_text.describe(window), fix)
    elif window:
        yield Finding("maintenance", "ok", window_text.describe(window))


def bookings(box: Any) -> Iterator[Finding]:
    fix = "Shorten [bookings] horizon, or set [limits] default_time, so that every job has a limit"
    for booking in (booking for booking in box.get("bookings", ()) if booking["firm"]):
        gpus, start = booking["request"]["gpus"], booking["booked_start"]
        if cost := window_text.booking_cost(box, gpus, start):
            detail = f"Booking {booking['id']} of {booking['user']} is far ahead. {cost}"
            yield Finding("bookings", "warning", detail, fix)


def selftest(box: Mapping[str, Any]) -> Iterator[Finding]:
    if box["simulated"] or not box["driver"]:
        return
    last, driver = box.get("selftest"), box["driver"]
    if last and last["driver"] == driver and last["passed"]:
        yield Finding("selftest", "ok", f"passed on driver {driver}, on {last['at'][:10]}")
    else:
        how = "failed" if last and last["driver"] == driver else "has not passed"
        yield Finding("selftest", "warning", f"it {how} on driver {driver}", "sudo gpud selftest")


def moving(box: Mapping[str, Any]) -> Iterator[Finding]:
    """Say whether pausable jobs may be moved out. It is no fault of a box that has never tried."""
    if box["simulated"] or not box["driver"] or not (found := box.get("moving")):
        return
    off, test = "no job is moved out to lend its card", "sudo gpud selftest --pause"
    fix = f"When the box is empty, run: {test}"
    possible = [card for card in found["cards"] if not card["obstacle"]]
    on = [card["index"] for card in possible if card["on"]]
    untested = format_ids([card["index"] for card in possible if not card["on"]])
    if found["failure"]:
        yield Finding("moving", "warning", f"{off}, since {found['failure']}", fix)
    elif not possible:
        why = next((card["obstacle"] for card in found["cards"]), "there is no card")
        yield Finding("moving", "ok", f"{off}, because {why}")
    elif found["tested_driver"] not in (None, box["driver"]):
        detail = f"{off}, since the driver is no longer {found['tested_driver']}"
        yield Finding("moving", "warning", detail, fix)
    elif on:
        rest = f". For card {untested}, run `{test}` on the empty box" if untested else ""
        yield Finding("moving", "ok", f"jobs can be moved out of card {format_ids(on)}{rest}")
    else:
        yield Finding("moving", "ok", f"{off} until `{test}` has passed on the empty box")


def logins(box: Mapping[str, Any], layout: Layout) -> Iterator[Finding]:
    if not (found := box.get("logins")):
        return
    own_cgroup = layout.at("/proc/self/cgroup").read_bytes()
    if found["error"]:
        detail = f"the fence around logins does not work, because {found['error']}"
        fix = "It needs real cards, fenced jobs and Linux 5.8 or newer. Or remove [outside] logins"
        yield Finding("logins", "problem", detail, fix)
    elif not found["fenced"]:
        yield Finding("logins", "ok", "fenced only for users who still hold cards")
    elif re.search(rb"/system\.slice/(.*/)?sshd?[.@]", own_cgroup):
        detail = "sshd does not tell systemd of its logins, so they are not fenced"
        fix = "Install libpam-systemd, and set `UsePAM yes` in /etc/ssh/sshd_config"
        yield Finding("logins", "problem", detail, fix)
    elif found["spared"]:
        detail = f"fenced, except for users who were already at work: {', '.join(found['spared'])}"
        fix = "Wait. Each is fenced ten minutes after their work outside gpud has ended"
        yield Finding("logins", "warning", detail, fix)
    else:
        yield Finding("logins", "ok", "fenced")


def lab(box: Mapping[str, Any]) -> Iterator[Finding]:
    others = box.get("other_hosts", ())
    if error := box.get("lab_error"):
        yield Finding("lab", "problem", error, "Fix that, and gpud will reconnect by itself")
    elif silent := [other["host"] for other in others if not other["in_contact"]]:
        fix = f"Start gpud there. If that box is gone for good, run: sudo gpud forget {silent[0]}"
        yield Finding("lab", "warning", f"out of contact: {', '.join(silent)}", fix)
    elif box.get("in_lab"):
        yield Finding("lab", "ok", f"in contact with {len(others)} more of the lab's boxes")


def disk(folder: str, free: int) -> Finding:
    detail = f"{format_size(free)} free for {folder}"
    if free >= GIB:
        return Finding("disk", "ok", detail)
    fix = "Free some space. When the disk is full, submits are refused and no job starts"
    return Finding("disk", "warning" if free >= 64 * MIB else "problem", detail, fix)


def nearly_full_disks(box: Mapping[str, Any]) -> Iterator[Finding]:
    for found in (each for each in box.get("disks", ()) if each["nearly_full"]):
        fix = "Free some space. [jobs] max_log and keep_logs_for can limit the logs"
        if found["job"] is not None:
            fix += f". To stop that job, run: gpud cancel {found['job']}"
        yield Finding("disk", "warning", disk_text.nearly_full(found), fix)
