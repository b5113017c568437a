"""The back end is chosen here. One for another maker's cards would be added here too."""

from collections.abc import Callable, Collection, Iterable

from gpud.gpus.backend import Backend
from gpud.gpus.nvidia.backend import NvmlBackend
from gpud.gpus.simulated.backend import SimulatedBackend
from gpud.model.cards.card import Card
from gpud.model.jobs.grant import Grant


def choose_backend(
    timeout: float,
    simulate: str | None = None,
    busy_grants: Callable[[], Collection[Grant]] = list,
    remembered: Iterable[Card] = (),
    frozen_grants: Callable[[], Collection[Grant]] = list,
) -> Backend:
    """Return the back end for this box's real cards, or for the cards that `simulate` describes.

    `timeout` is how long one call of the driver may take. The last three arguments are for
    simulated cards only: they look busy under the grants that `busy_grants` returns, and start with
    the slices of the `remembered` cards. `frozen_grants` take memory, but do no work.
    """
    if simulate is None:
        return NvmlBackend(timeout)
    return SimulatedBackend(simulate, busy_grants, remembered, frozen_grants)
