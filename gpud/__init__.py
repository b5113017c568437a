"""gpud is a fair-share queue and Prometheus exporter for a shared GPU box.

Python programs use `gpud.acquire` and `gpud.client`. The command starts in `gpud.cli.main`.
"""

__version__ = "0.2.0"

from gpud.model.errors import GpudError as GpudError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpud.client.acquire import acquire as acquire


def __getattr__(name: str) -> object:
    """Import `acquire` when it is first used, so that it slows no command down."""
    if name != "acquire":
        raise AttributeError(f"module 'gpud' has no attribute {name!r}")
    from gpud.client.acquire import acquire

    return acquire
