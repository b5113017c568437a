"""This words the warning of a nearly full disk, for `gpud status` and the doctor."""

from gpud.model.formats.json import Json
from gpud.model.formats.quantities import MIB, format_size


def nearly_full(disk: Json) -> str:
    free, size = format_size(disk["free"]), format_size(disk["size"])
    text = f"The disk at {disk['mount']} is nearly full: {free} of {size} is free."
    if disk["job"] is not None:
        growth = 60 * disk["growth"]
        rate = format_size(growth) if growth >= MIB else "less than 1M"
        text += f" The log of {disk['user']}'s job {disk['job']} grows there by {rate} a minute."
    return text
