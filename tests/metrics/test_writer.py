from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from prometheus_client import generate_latest

from gpud.metrics import writer
from gpud.metrics.families import by_user, single


def metrics(waiting):
    return [single("gpud_up", "Up.", 1), by_user("gpud_waiting", "Waiting.", waiting)]


@pytest.mark.parametrize("after", [{"ann": 2}, {"bob": 1}, {"ann": 1, "bob": 1}, {}])
def test_only_a_metric_that_has_changed_is_written_again(monkeypatch, after):
    one = writer.Writer()
    one.text(metrics({"ann": 1}))
    monkeypatch.setattr(writer, "generate_latest", library := Mock(wraps=generate_latest))
    fresh = generate_latest(SimpleNamespace(collect=lambda: metrics(after)))
    assert one.text(metrics(after)) == one.text(metrics(after)) == fresh
    assert [call.args[0].metric.name for call in library.call_args_list] == ["gpud_waiting"]


def test_a_metric_that_has_gone_is_not_given():
    one = writer.Writer()
    one.text(metrics({"ann": 1}))
    assert b"gpud_waiting" not in one.text(metrics({"ann": 1})[:1])
