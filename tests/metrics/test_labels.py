"""Text that users or the driver chose stays text in a label, and never becomes a series."""

from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from gpud.metrics.events import Events
from gpud.metrics.scrape import Scrape
from gpud.metrics.writer import Writer
from gpud.model.planning.view import Metered, View
from tests.harness.build import card, occupied, snapshot

TEXT = st.text('\\"\n{},= #né', min_size=1)


def samples(name, user):
    cards = [occupied(card(0, name), user=user)]
    view = View(snapshot(cards), 0, "box", None, 0, {}, Metered((), {}, {}, 0, {}), False, "1")
    scrape = Scrape(view, Events(bool), dcgm_names=True, per_job=True)
    text = Writer().text(scrape.collect()).decode()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


@settings(deadline=None, max_examples=30)
@given(TEXT, TEXT)
def test_any_text_comes_back_as_the_value_of_its_label(name, user):
    found = samples(name, user)
    assert [sample.name for sample in found] == [sample.name for sample in samples("a", "b")]
    labels = {sample.name: sample.labels for sample in found}
    assert labels["gpud_gpu_info"]["name"] == name
    assert labels["gpud_gpu_outside_memory_bytes"]["user"] == user
