"""What takes a card that can be read out of service."""

from gpud.model.card import CardRecord
from gpud.model.quantities import count
from gpud.model.readings import Readings
from gpud.model.reason import Reason

# Other Xids, such as 13, 31, 43, 45 and 68, are a program's fault and leave the card sound.
HARDWARE_XIDS = {
    48: "a double-bit ECC error",
    62: "a micro-controller halt",
    64: "a failed row remapping",
    74: "an NVLink error",
    79: "a fall off the bus",
    95: "an uncontained ECC error",
    119: "a GSP timeout",
    120: "a GSP error",
}
# So that a card at the limit does not go in and out of service at every poll.
COOL_DOWN = 10


def diagnose(
    record: CardRecord, readings: Readings, max_temperature: float, *, was_hot: bool
) -> Reason | None:
    if record.xid is not None:
        return Reason("xid", f"Xid {record.xid}, {HARDWARE_XIDS.get(record.xid, 'a fault')}")
    if (errors := (readings.ecc_errors or 0) - record.ecc_errors_cleared) > 0:
        return Reason("ecc", count(errors, "uncorrectable ECC error"))
    limit = max_temperature - COOL_DOWN if was_hot else max_temperature
    if readings.temperature is not None and readings.temperature >= limit:
        return Reason("hot", f"too hot, until it is below {max_temperature - COOL_DOWN:g} C")
    if readings.thermal_slowdown:
        return Reason("hot", "too hot: the hardware is slowing it down")
    return None
