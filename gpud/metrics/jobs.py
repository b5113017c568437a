"""These metrics say what each running job does on each card. A job's series go when it ends."""

from collections.abc import Iterator
from itertools import islice

from prometheus_client.core import Metric

from gpud.metrics.families import family, from_table, of_card
from gpud.model.planning.view import View

MAX_SERIES = 256
_LOADS = {
    "memory_used_bytes": ("memory", "Card memory that the job uses."),
    "utilization_ratio": ("utilization", "Fraction of time in which the job had a kernel running."),
}


def collect(view: View) -> Iterator[Metric]:
    cards, energy = {card.uuid: card for card in view.snapshot.cards}, view.metered.job_energy
    running = (load for load in view.metered.loads if load.job_id)
    running = (load for load in running if load.device.card_uuid in cards)
    read = [
        (of_card(card, job_id=str(load.job_id), user=load.user or "", tenure=load.tenure), load)
        for load in islice(sorted(running, key=lambda load: load.job_id or 0), MAX_SERIES)
        if (card := cards[load.device.card_uuid]).readings
    ]
    yield from from_table("gpud_job_", _LOADS, read)
    yield family(
        "gpud_job_energy_joules_total",
        "The job's part of the card's energy.",
        ((labels, energy.get((load.holder, load.device.card_uuid))) for labels, load in read),
    )
    yield family(
        "gpud_job_log_growth_bytes_per_second",
        "How fast the log grows, for the job whose log grows fastest on a nearly full disk.",
        (
            ({"mountpoint": d.mount, "job_id": str(d.job_id), "user": d.user or ""}, d.growth)
            for d in view.disks
            if d.nearly_full
        ),
    )
