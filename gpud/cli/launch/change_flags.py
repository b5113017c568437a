"""`gpud edit` and `gpud rerun` take the flags of a request as changes, which have no default."""

from dataclasses import dataclass
from typing import Annotated

from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.options import option


@dataclass(repr=False, eq=False)
class ChangeFlags(RequestFlags):
    """These flags change a request. One that is left out keeps the job's present value."""

    gpus: Annotated[int | None, option("--gpus", "N", "Use N cards. 0 means none.")] = None
