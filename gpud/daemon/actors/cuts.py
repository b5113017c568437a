"""This actor cuts slices. It keeps no record, as the next plan follows from the card itself."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from gpud.daemon.retry import RetryLater
from gpud.daemon.state.actor_state import ActorState
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.tasks import Tasks
from gpud.daemon.trigger import Trigger
from gpud.gpus.backend import CutFailed
from gpud.model.cards.card import Card
from gpud.model.planning.action import Cut

log = logging.getLogger(__name__)

_FIRST_RETRY, _MAX_RETRY = 2.0, 300.0


class Cuts:
    """This makes and removes MIG slices, and checks that the card then shows the change."""

    def __init__(
        self, telemetry: Telemetry, tasks: Tasks, trigger: Trigger, state: ActorState
    ) -> None:
        self._telemetry = telemetry
        self._tasks = tasks
        self._trigger = trigger
        self._state = state
        self._retry = RetryLater(state.failed_cuts, trigger, _MAX_RETRY)

    def remove_when_idle(self, slice_uuid: str) -> None:
        self._state.unwanted_slices.add(slice_uuid)
        self._trigger.wake()

    def begin(self, cuts: Sequence[Cut]) -> None:
        by_card = defaultdict(list)
        for cut in cuts:
            by_card[cut.card_uuid].append(cut)
        for uuid, card_cuts in by_card.items():
            self._state.cards_being_cut.add(uuid)
            self._tasks.spawn(self._change(uuid, card_cuts))

    async def _change(self, uuid: str, cuts: Sequence[Cut]) -> None:
        before = self._telemetry.card(uuid)
        index = before.index if before else uuid
        errors = {}
        for cut in cuts:
            try:
                await self._telemetry.backend.cut(cut)
            except CutFailed as error:
                errors[cut] = str(error)
        await self._telemetry.confirm([uuid])
        for cut in cuts:
            if error_text := errors.get(cut) or self._why_not_shown(cut):
                if error_text not in self._state.failed_cuts.values():
                    log.warning("card %s: %s", index, error_text)
                self._state.failed_cuts[cut] = error_text
                self._retry.schedule(cut, _FIRST_RETRY)
            else:
                log.info("card %s: %s", index, _describe(cut, before))
                self._retry.reset_delay(cut)
                # A later slice in the same place can have the same UUID.
                self._state.unwanted_slices.difference_update(cut.remove)
        self._state.cards_being_cut.discard(uuid)
        self._trigger.wake()

    def _why_not_shown(self, cut: Cut) -> str | None:
        """Return an error if the cut had no effect, or else it would be repeated without pause."""
        card = self._telemetry.card(cut.card_uuid)
        if card is None or card.readings is None or card.uuid in self._telemetry.unconfirmed:
            return None
        present = {
            piece.place
            for piece in card.slices
            if piece.place and piece.place.profile == piece.profile
        }
        stayed = any(
            piece.uuid in cut.remove and piece.place not in cut.make for piece in card.slices
        )
        done = card.mig_mode and not card.half_cut and present >= set(cut.make) and not stayed
        return None if done else "the driver accepted a change of slices, but does not show it"


def _describe(cut: Cut, before: Card | None) -> str:
    slices = before.slices if before else ()
    done = [f"destroyed an idle {old.profile} slice" for old in slices if old.uuid in cut.remove]
    done += [f"created a {place.profile} slice at slot {place.start}" for place in cut.make]
    if done:
        return ", ".join(done)
    return "removed a half-made slice" if before and before.half_cut else "MIG is on"
