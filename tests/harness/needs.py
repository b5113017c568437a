"""Skip, with the reason, where this machine lacks something. In CI that is a failure."""

import os
import shutil

import pytest


def need(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("GPUD_NO_SKIPS") else pytest.skip)(reason)


def need_program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    need(path, f"needs {name}")
    return path


def need_root():
    need(os.geteuid() == 0, "needs root")
