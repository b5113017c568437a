from gpud.cli import console, options
from gpud.client import Json
from gpud.model.quantities import format_ids


def hold(
    ids: options.Ids = None, everything: options.AllOwn = False, as_json: options.AsJson = False
) -> None:
    """Keep waiting jobs from starting. Running ones go on.

    \b
    Examples:
      gpud hold 12-61
      gpud hold --all
    """
    jobs = console.connect().hold(options.ids_or_all("hold", ids, everything))
    held = [job for job in jobs if job["state"] == "held"]
    others = [job for job in jobs if job["state"] != "held"]
    _report(jobs, {"Held": held, "Not waiting, so left alone": others}, as_json=as_json)


def unhold(
    ids: options.Ids = None, everything: options.AllOwn = False, as_json: options.AsJson = False
) -> None:
    """Let held jobs start again.

    \b
    Example:
      gpud unhold 12-61
    """
    jobs = console.connect().unhold(options.ids_or_all("unhold", ids, everything))
    groups: dict[str, list[Json]] = {}
    for job in jobs:
        groups.setdefault(
            "Queued" if job["state"] == "pending" else job["state"].capitalize(), []
        ).append(job)
    _report(jobs, groups, as_json=as_json)


def _report(jobs: list[Json], groups: dict[str, list[Json]], *, as_json: bool) -> None:
    if as_json:
        console.print_json(jobs)
    said = (f"{label}: {format_ids(j['id'] for j in own)}." for label, own in groups.items() if own)
    console.say(" ".join(said) or "You have no job that is waiting.")
