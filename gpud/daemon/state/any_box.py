"""This box and the other boxes of its lab answer the same questions in the same way."""

from dataclasses import replace
from typing import Protocol

from gpud.daemon.state.forecasts import Forecasts
from gpud.model.jobs.job import Job
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.view import View
from gpud.model.planning.window import Window
from gpud.model.reason import Reason
from gpud.scheduling.bookings import guard
from gpud.scheduling.fairness import ranking
from gpud.scheduling.quick.kept import kept_cards
from gpud.scheduling.resources import maintenance, power


class AnyBox(Protocol):
    """The planner can be run for a box like this. It is a `LocalBox` or a `RemoteBox`."""

    host: str
    forecasts: Forecasts

    @property
    def window(self) -> Window | None:
        """Return the box's maintenance window, unless that is over."""

    def snapshot(self, now: float) -> Snapshot:
        """Return all that the planner may know about the box."""

    def view(self) -> View:
        """Return the box as `gpud status`, the web page and /metrics show it."""

    def reason(self, job: Job) -> Reason | None:
        """Return why one of the box's jobs waits, or why it ended."""

    def out_of_contact(self) -> Reason | None:
        """Return why nothing new is known of the box, or None if it is in contact."""

    def accepts_remote_jobs(self) -> bool:
        """Return whether jobs may be sent to the box with --host."""

    def objection(self, offer: Job) -> Reason | None:
        """Return why the box will not take a job that was sent with --host, if it will not."""

    def is_full(self) -> bool:
        """Return True if it is certain, without planning, that the box has no free card."""


def no_room_reason(why: str) -> Reason:
    return Reason("no_room", f"it cannot resume yet, because {why}")


def with_planner_figures(view: View) -> View:
    """Return the view with the figures that follow from its snapshot filled in."""
    if view.snapshot.window is not None:
        snapshot = maintenance.with_drains(view.snapshot, view.now)
        overrunning = maintenance.overrunning(snapshot, view.now)
        view = replace(view, snapshot=snapshot, overrunning=overrunning)
    return replace(
        view,
        standings=ranking.standings(view.snapshot),
        firm_bookings=guard.firm_bookings(view.snapshot, view.now),
        kept_cards=kept_cards(view.snapshot),
        committed_watts=power.committed(view.snapshot),
    )
