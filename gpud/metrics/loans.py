"""These metrics say which cards are kept for quick jobs or lent, to whom and until when."""

from collections.abc import Iterator

from prometheus_client.core import Metric

from gpud.metrics.families import Series, family, of_card, single
from gpud.model.planning.view import View


def collect(view: View) -> Iterator[Metric]:
    yield family(
        "gpud_gpu_kept",
        "Whether the card is kept for quick jobs.",
        ((of_card(card), card.uuid in view.kept_cards) for card in view.snapshot.cards),
    )
    yield family(
        "gpud_gpu_movable",
        "Whether a pausable job may be moved out of the card.",
        ((of_card(card), card.uuid in view.movable_cards) for card in view.snapshot.cards),
    )
    yield family(
        "gpud_loan_end_timestamp_seconds",
        "When the borrower of a paused job's card is sure to have ended.",
        _ends(view),
    )
    yield single(
        "gpud_pause_failed",
        "Whether no job is moved out of its card, because a driver call has failed.",
        view.pause_failure is not None,
    )


def _ends(view: View) -> Series:
    for job in view.snapshot.active.values():
        if loan := job.loan:
            device = job.grants[0].device
            card = {"gpu": str(device.index), "uuid": device.card_uuid}
            users = {"user": job.user, "borrower": loan.borrower_user}
            yield card | users | {"method": loan.method, "phase": loan.phase}, loan.until
