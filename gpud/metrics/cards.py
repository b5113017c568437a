"""Cards and slices. A reading that a card lacks is left out, never 0."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpud.model.card import Card, Readings
from gpud.model.view import View

_CARD = ["gpu", "uuid"]
_SLICE = [*_CARD, "mig_uuid", "profile"]

_READINGS: tuple[tuple[str, str, Callable[[Card, Readings], float | None]], ...] = (
    ("utilization_ratio", "Share of time in which a kernel ran.", lambda _, r: r.utilization),
    ("memory_used_bytes", "Memory in use, less the driver's own.", lambda _, r: r.memory_used),
    ("memory_total_bytes", "Memory of the card.", lambda card, _: card.memory),
    ("temperature_celsius", "Temperature of the GPU die.", lambda _, r: r.temperature),
    ("power_watts", "Power draw.", lambda _, r: r.power),
    ("power_limit_watts", "Power limit in force.", lambda _, r: r.power_limit),
    ("energy_joules_total", "Energy used since the driver was loaded.", lambda _, r: r.energy),
)


def collect(view: View) -> Iterator[Metric]:
    yield from _identity(view)
    yield from _readings(view)
    yield from _slices(view)
    yield _holders(view)
    yield GaugeMetricFamily(
        "gpud_sample_age_seconds", "Time since the driver last answered a poll.", view.sample_age
    )


def _labels(card: Card) -> list[str]:
    return [str(card.index), card.uuid]


def _identity(view: View) -> Iterator[Metric]:
    info = GaugeMetricFamily(
        "gpud_gpu_info",
        "What the card is. Always 1.",
        labels=[*_CARD, "name", "driver", "pci_bus_id", "mig_mode", "simulated"],
    )
    up = GaugeMetricFamily("gpud_gpu_up", "Whether the card could be read.", labels=_CARD)
    in_service = GaugeMetricFamily(
        "gpud_gpu_in_service", "Whether the card is neither sick nor drained.", labels=_CARD
    )
    for card in view.snapshot.cards:
        flags = [str(flag).lower() for flag in (card.mig_mode, card.simulated)]
        info.add_metric(
            [*_labels(card), card.name, view.driver or "", card.pci_bus_id or "", *flags], 1
        )
        up.add_metric(_labels(card), card.readings is not None)
        in_service.add_metric(_labels(card), card.out_of_service is None)
    yield from (info, up, in_service)


def _readings(view: View) -> Iterator[Metric]:
    for name, meaning, read in _READINGS:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"gpud_gpu_{name}", meaning, labels=_CARD)
        for card in view.snapshot.cards:
            if card.readings and (value := read(card, card.readings)) is not None:
                family.add_metric(_labels(card), value)
        yield family


def _slices(view: View) -> Iterator[Metric]:
    used = GaugeMetricFamily("gpud_mig_memory_used_bytes", "Slice memory in use.", labels=_SLICE)
    total = GaugeMetricFamily("gpud_mig_memory_total_bytes", "Memory of the slice.", labels=_SLICE)
    for card in view.snapshot.cards:
        # Slices of one GPU instance report the same memory, which a sum must count once.
        instances = {piece.gpu_instance: piece for piece in reversed(card.slices)}
        for piece in instances.values() if card.readings else ():
            labels = [*_labels(card), piece.uuid, piece.profile]
            total.add_metric(labels, piece.memory)
            if piece.memory_used is not None:
                used.add_metric(labels, piece.memory_used)
    yield from (used, total)


def _holders(view: View) -> Metric:
    index_of = {card.uuid: card.index for card in view.snapshot.cards}
    shares: dict[tuple[str, str, str], float] = {}
    for job in view.snapshot.active.values():
        for grant in job.grants if job.parent is None else ():
            uuid = grant.device.card_uuid
            key = (str(index_of.get(uuid, grant.device.index)), uuid, job.user)
            shares[key] = shares.get(key, 0.0) + grant.fraction
    family = GaugeMetricFamily(
        "gpud_gpu_granted_ratio", "Fraction of the card granted to a user.", labels=[*_CARD, "user"]
    )
    for labels, share in shares.items():
        family.add_metric(labels, share)
    return family
