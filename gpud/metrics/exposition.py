"""Prometheus's text format. The client library's writer checks every label of every series anew,
which would be two thirds of a scrape."""

from collections.abc import Iterable
from functools import lru_cache

from prometheus_client.core import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_IN_HELP = str.maketrans({"\\": r"\\", "\n": r"\n"})
_IN_LABEL = _IN_HELP | str.maketrans({'"': r"\""})


def render(families: Iterable[Metric]) -> bytes:
    lines = []
    for family in families:
        lines.append(_head(family.name, family.type, family.documentation))
        lines += [
            f"{it.name}{_labels(*it.labels.items())} {float(it.value)}\n" for it in family.samples
        ]
    return "".join(lines).encode()


@lru_cache(1024)
def _head(name: str, kind: str, meaning: str) -> str:
    name += "_total" if kind == "counter" else ""
    return f"# HELP {name} {meaning.translate(_IN_HELP)}\n# TYPE {name} {kind}\n"


@lru_cache(1024)
def _labels(*pairs: tuple[str, str]) -> str:
    inside = ",".join(f'{name}="{value.translate(_IN_LABEL)}"' for name, value in sorted(pairs))
    return inside and f"{{{inside}}}"
