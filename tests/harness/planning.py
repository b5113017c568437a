"""Ask the planner about a box that `build` describes."""

from gpud.model.action import Start, Stop
from gpud.scheduling.planner import plan
from tests.harness.build import snapshot


def starts(*arguments, now=1, **fields):
    """Each job that starts, in order, with its card indices."""
    actions = plan(snapshot(*arguments, **fields), now).actions
    return [(a.job_id, [g.device.index for g in a.grants]) for a in actions if isinstance(a, Start)]


def stops(*arguments, now=1, **fields):
    actions = plan(snapshot(*arguments, **fields), now).actions
    return [(a.job_id, a.ending.reason.code) for a in actions if isinstance(a, Stop)]


def why(waiting, box_cards, *others, now=1, **fields):
    return plan(snapshot(box_cards, waiting, *others, **fields), now).reason(waiting)
