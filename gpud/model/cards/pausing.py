"""These functions say what about a card rules out a pause. Each gives the end of "because ..."."""

from gpud.model.cards.card import Card

# Older drivers have the checkpoint calls, but fail or hang when the fence hides some cards.
_FIRST_DRIVER, _FIRST_DRIVER_ON_ARM = 580, 595


def why_unpausable(card: Card, job_id: int) -> str | None:
    """Return why the job that has this card must be neither frozen nor moved out."""
    if card.mig_mode:
        return "its card is in MIG mode"
    if any(process.mps for process in card.processes):
        return "its card is used through MPS, where one paused process can block the others"
    if any(process.graphics and process.job_id == job_id for process in card.processes):
        return "it draws graphics"
    return None


def why_unmovable(card: Card, driver: str | None, machine: str) -> str | None:
    """Return why no job can be moved out of this card. `machine` is as in `uname -m`."""
    if card.simulated:
        return "the card is simulated"
    if card.mig_mode:
        return "the card is in MIG mode"
    if card.uses_host_memory:
        return "the card works in the host's memory, so moving a job there would free nothing"
    on_arm = machine.startswith(("aarch64", "arm"))
    needed = _FIRST_DRIVER_ON_ARM if on_arm else _FIRST_DRIVER
    major = (driver or "").partition(".")[0]
    if not major.isdecimal() or int(major) < needed:
        where = " on ARM" if on_arm else ""
        return f"moving a job needs driver {needed} or newer{where}, and this is {driver}"
    return None
