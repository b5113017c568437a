from urllib.parse import urlencode

from hypothesis import example, given
from hypothesis import strategies as st

from gpud.client import bodies


@given(st.text())
@example("a b&c=%20+é,1-2\r\n")
def test_a_query_is_written_as_urllib_would_write_it(name):
    found = bodies.query(name=name, mine=True, limit=0, user=None, fold=False)
    assert found == urlencode({"name": name, "mine": True, "limit": 0})
