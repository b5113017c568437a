"""The CPUs nearest to a job's cards."""

from collections.abc import Sequence

from gpud.model.card import Card
from gpud.model.job import Job


def near_cpus(job: Job, cards: Sequence[Card]) -> list[int]:
    """Empty if --cpus is more than its cards' part of them: their other cards need CPUs too."""
    granted = {grant.device.card_uuid for grant in job.grants}
    own = [card for card in cards if card.uuid in granted]
    if not own or not all(card.cpus for card in own):
        return []
    cpus = {cpu for card in own for cpu in card.cpus}
    neighbours = sum(not cpus.isdisjoint(card.cpus) for card in cards)
    return sorted(cpus) if (job.request.cpus or 0) * neighbours <= len(cpus) * len(own) else []
