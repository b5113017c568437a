"""These metrics say what an admin has to look after: storage, fences, the selftest, maintenance."""

from collections.abc import Iterator

from prometheus_client.core import Metric

from gpud.metrics.families import family, single
from gpud.model.planning.view import View

_SELFTEST_STATES = {"passed": True, "failed": False, "missing": None}


def collect(view: View) -> Iterator[Metric]:
    yield from _storage(view)
    yield from _maintenance(view)
    yield single("gpud_fenced", "Whether jobs can open only their own cards.", view.fenced)
    yield single(
        "gpud_login_fence_failed",
        "Whether the config asks for a fence around logins, and that does not work.",
        view.login_fence_failed,
    )
    yield family(
        "gpud_selftest_state",
        "1 for the result of the last selftest on the present driver.",
        (
            ({"state": state}, view.selftest_passed is passed)
            for state, passed in _SELFTEST_STATES.items()
        ),
    )


def _storage(view: View) -> Iterator[Metric]:
    yield single(
        "gpud_storage_up", "Whether gpud can write to its database.", not view.storage_error
    )
    yield single(
        "gpud_lab_database_up",
        "Whether this box can reach the lab's shared database.",
        not view.lab_error if view.in_lab else None,
    )
    yield single(
        "gpud_records_warning",
        "Whether gpud found its records wrong, and no admin has cleared the warning.",
        view.records_warning is not None,
    )
    disks = [({"mountpoint": disk.mount}, disk) for disk in view.disks]
    yield family(
        "gpud_disk_free_bytes",
        "Free space on a disk that holds gpud's state or a running job's log.",
        ((labels, disk.free) for labels, disk in disks),
    )
    yield family(
        "gpud_disk_nearly_full",
        "Whether less than 5% and less than 20 GiB of that disk is free.",
        ((labels, disk.nearly_full) for labels, disk in disks),
    )


def _maintenance(view: View) -> Iterator[Metric]:
    window = view.snapshot.window
    yield single(
        "gpud_maintenance_start_timestamp_seconds",
        "When the maintenance window begins, or began.",
        window.start if window else None,
    )
    yield single(
        "gpud_maintenance_end_timestamp_seconds",
        "When the maintenance window ends, if it was given an end.",
        window.end if window else None,
    )
    yield single(
        "gpud_maintenance_overrunning_jobs",
        "Jobs and bookings that may still have their cards in the maintenance window.",
        len(view.overrunning),
    )
