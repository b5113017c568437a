import pytest

from gpud.model.formats.quantities import GIB, MIB
from gpud.presentation.disk_text import nearly_full


@pytest.mark.parametrize(("growth", "said"), [(4000, "less than 1M"), (9 * MIB, "540M")])
def test_a_log_that_grows_is_never_said_to_grow_by_nothing(growth, said):
    disk = {"mount": "/", "free": GIB, "size": 99 * GIB, "job": 7, "user": "ann", "growth": growth}
    assert nearly_full(disk).endswith(f"ann's job 7 grows there by {said} a minute.")
