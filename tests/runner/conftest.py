"""The fixtures of the tests that pause jobs."""

import contextlib

import pytest

from tests.runner.loans import Loans


@pytest.fixture
def loans(box, monkeypatch):
    """A runner in the test's own process. The box ends what it leaves running."""
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
    with contextlib.closing(Loans(box)) as made:
        yield made
