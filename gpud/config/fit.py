"""This module finds settings that do not fit the box's cards, for the doctor and the log."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import floor
from typing import NamedTuple

from gpud.model.cards.card import Card, matches_model
from gpud.model.cards.mig import arrange
from gpud.model.formats.quantities import format_size
from gpud.model.planning.policy import MigPolicy, Policy


class Misfit(NamedTuple):
    """A Misfit is a setting that cannot work on this box, with advice on how to fix it."""

    check: str
    detail: str
    fix: str


def misfits(cards: Sequence[Card], policy: Policy) -> Iterator[Misfit]:
    for complaint in mig_complaints(cards, policy.mig):
        yield Misfit("MIG", complaint, "Change [mig] in the config")
    renumbered = (card for card in cards if card.former_index is not None and card.mig_capable)
    for card in renumbered:
        if policy.mig.hands_over(replace(card, former_index=None)) != policy.mig.hands_over(card):
            index = card.index
            detail = f"card {index} was card {card.former_index}, so gpud leaves its slices alone"
            fix = f"Name it by its UUID in [mig], or accept the index: sudo gpud undrain {index}"
            yield Misfit("MIG", detail, fix)
    if shortfall := power_shortfall(cards, policy.budget_watts):
        yield Misfit("power", *shortfall)
    if policy.default_mem:
        in_box = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        yield from memory_misfits(cards, policy, in_box)
    for part in policy.model_weights:
        if not any(matches_model(part, card.name) for card in cards):
            yield Misfit("weights", f"no card here is a {part}", "Check [scheduler] model_weights")
    for name in sorted(policy.display_cards):
        alone = replace(policy, display_cards=frozenset([name]))
        if not any(map(alone.is_for_display, cards)):
            yield Misfit("display", f"no card here matches {name}", "Check [gpus] display_cards")


def memory_misfits(cards: Sequence[Card], policy: Policy, in_box: int) -> Iterator[Misfit]:
    if (given := policy.mem_per_card(cards, in_box)) and given != policy.default_mem:
        detail = (
            f"the box's {format_size(in_box)} of RAM is too little to give every card default_mem, "
            f"so a job gets {format_size(given)} for each card"
        )
        fix = "Lower [limits] default_mem, and leave some RAM for the system and for loans"
        yield Misfit("memory", detail, fix)


def mig_complaints(cards: Sequence[Card], policy: MigPolicy) -> Iterator[str]:
    """Yield what in the [mig] section cannot be done on these cards."""
    by_name = {name: card for card in cards for name in (card.uuid, str(card.index))}
    for name in sorted({*policy.on_demand, *policy.layouts} - {"all"}):
        if (card := by_name.get(name)) is None:
            yield f"there is no card {name}"
        elif card.readings is None:
            continue
        elif not card.mig_capable:
            yield f"card {name} is a {card.name}, which has no MIG"
        elif card.profiles and (want := policy.layout(card)) and not arrange(card.profiles, want):
            offered = ", ".join(profile.name for profile in card.profiles)
            yield f"{' + '.join(want)} cannot be made on card {name}, whose profiles are {offered}"
    if "all" in policy.on_demand and all(c.readings and not c.mig_capable for c in cards):
        yield "no card here has MIG"


def power_shortfall(cards: Sequence[Card], budget: float | None) -> tuple[str, str] | None:
    """Return a problem and its fix, if the budget cannot count or supply every card."""
    if budget is None:
        return None
    if unknown := [str(card.index) for card in cards if card.readings and not card.watts]:
        detail = f"card {','.join(unknown)} reports no power limit, so it is not in the budget"
        return detail, "Subtract the power that it draws from [power] budget_watts"
    if (total := sum(card.watts for card in cards)) <= budget:
        return None
    detail = f"all cards together may draw {total:,.0f} W, more than the budget of {budget:,.0f} W"
    limit = _even_limit(cards, budget)
    if any(limit < (card.least_power_limit or 1) for card in cards if card.watts > limit):
        return detail, f"They would fit at {limit} W a card, which is less than the driver allows"
    over = ",".join(str(card.index) for card in cards if card.watts > limit)
    return detail, f"To fit, limit them to {limit} W a card: sudo nvidia-smi -i {over} -pl {limit}"


def _even_limit(cards: Sequence[Card], budget: float) -> int:
    """Return the highest power limit for all cards that keeps them within the budget.

    Cards whose limit is already below it leave more for the others.
    """
    limits = sorted(card.watts for card in cards)
    return floor(max((budget - sum(limits[:n])) / (len(limits) - n) for n in range(len(limits))))
