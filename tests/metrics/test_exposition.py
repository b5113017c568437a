from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from gpud.metrics.events import Events
from gpud.metrics.exposition import render
from gpud.metrics.families import family, single

TEXT = st.text('\\"\n{},= #né')


@given(TEXT, TEXT, st.floats(allow_nan=False))
def test_it_says_what_the_client_librarys_own_writer_does(label, meaning, value):
    families = [
        family("a_total", f"A{meaning}.", [({"user": label, "gpu": "0"}, value)]),
        single("b", "B.", value),
        single("c", "C.", None),
        *Events().collect(),
    ]
    theirs = generate_latest(SimpleNamespace(collect=lambda: families))
    found, wanted = (
        text_string_to_metric_families(it.decode()) for it in (render(families), theirs)
    )
    assert list(found) == list(wanted)
