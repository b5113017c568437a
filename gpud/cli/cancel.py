from collections import defaultdict

from gpud.cli import console, options
from gpud.client import is_final
from gpud.model.quantities import format_ids


def cancel(
    ids: options.Ids = None,
    everything: options.AllOwn = False,
    as_json: options.AsJson = False,
) -> None:
    """Cancel jobs or reservations.

    A running job gets SIGTERM, and SIGKILL after the grace period.

    \b
    Examples:
      gpud cancel 12 20-29
      gpud cancel --all
    """
    which = options.ids_or_all("cancel", ids, everything)
    client = console.connect()
    jobs = client.cancel_all() if which is None else client.cancel(which)
    if as_json:
        console.print_json(jobs)
    groups = defaultdict(list)
    for job in jobs:
        ended = "Cancelled" if job["state"] == "cancelled" else "Already ended"
        groups[ended if is_final(job) else "Stopping"].append(job["id"])
    said = " ".join(f"{outcome}: {format_ids(members)}." for outcome, members in groups.items())
    console.say(said or "You have nothing to cancel.")
