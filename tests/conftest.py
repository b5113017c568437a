"""The fixtures that all tests share, and how pytest spreads the tests over its workers."""

import contextlib
import fcntl
import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from gpud.install import release
from gpud.install.layout import Layout
from tests.harness.box import Box
from tests.harness.cuda import Cuda
from tests.harness.driver import Driver, compile_cuda_stub, compile_stub, long_uuid
from tests.harness.lab import Lab
from tests.harness.needs import need_program, need_root
from tests.harness.postgres import Postgres
from tests.harness.webhook import Webhook

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# This names a folder that lasts for the run. The workers inherit it from pytest's main process.
_RUN_FOLDER = "GPUD_TEST_RUN_FOLDER"


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        folder = _public_folder()
        os.environ[_RUN_FOLDER] = str(folder)
        config.add_cleanup(lambda: shutil.rmtree(folder))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Return more workers than cores, since many tests spend most of their time waiting."""
    return min(2 * len(os.sched_getaffinity(0)) + 1, 16)


def pytest_collection_modifyitems(items):
    """Put the slow tests first, so that none runs alone at the end."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


def _public_folder():
    """Make a scratch folder. Those of pytest are private, and too long for a socket's path."""
    folder = Path(tempfile.mkdtemp(prefix="gpud-test-", dir="/tmp"))
    folder.chmod(0o755)
    return folder


@pytest.fixture
def box():
    """A box whose daemon has not been started."""
    made = Box(_public_folder())
    try:
        yield made
        made.close()
    finally:
        shutil.rmtree(made.folder)


@pytest.fixture
def daemon(box):
    """A running daemon with two simulated cards."""
    return box.start()


@pytest.fixture(scope="session")
def postgres():
    """This worker's PostgreSQL server. A test may stop it, since `lab` starts it again."""
    with contextlib.closing(Postgres("fsync=off")) as server:
        yield server.start()


@pytest.fixture
def lab(box, postgres):
    """A lab with no box in it yet. Ask for `people` before this."""
    with contextlib.closing(Lab(box, postgres.start())) as made:
        yield made


@pytest.fixture
def hook():
    """A server that receives notices."""
    with contextlib.closing(Webhook()) as made:
        yield made


@pytest.fixture(scope="session")
def stub_library(tmp_path_factory):
    """The folder that holds the compiled stub of NVML."""
    return compile_stub(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def plug_in(box, stub_library):
    """A function that gives the box cards of the stub driver, which the real back end reads."""

    def plug(*cards):
        box.driver = Driver(stub_library, box.folder / "nvml", cards)
        return box.driver

    return plug


@pytest.fixture(scope="session")
def cuda_library(tmp_path_factory):
    """The folder that holds the compiled stub of libcuda."""
    return compile_cuda_stub(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def plug_in_cuda(box, plug_in, cuda_library):
    """Like `plug_in`, with a libcuda that can pause processes. The function returns a `Cuda`."""

    def plug(*cards):
        named = ({"uuid": long_uuid(index)} | card for index, card in enumerate(cards))
        cuda = Cuda(plug_in(*named), cuda_library)
        box.env |= box.driver.env
        return cuda

    return plug


@pytest.fixture(scope="session")
def public_gpud():
    """A copy of gpud that other Unix users can run, made as `gpud install` makes it."""
    need_root()
    folder = Path(os.environ[_RUN_FOLDER])
    copy = folder / "copy"
    # The first worker to get here makes the copy for all of them.
    with (folder / "copy.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not copy.exists():
            copy.symlink_to(release.make(Layout(folder)))
    return copy.resolve() / "bin/gpud"


@pytest.fixture
def people(box, public_gpud):
    """Two real Unix users, `a` and `b`, with private homes. `a` is also in `group`."""
    box.command = (str(public_gpud),)
    box.work.chmod(0o777)
    group = f"gpud{secrets.token_hex(3)}"
    names = [f"{group}a", f"{group}b"]

    def admin(program, *arguments, check=True):
        subprocess.run([need_program(program), *arguments], check=check, capture_output=True)

    admin("groupadd", group)
    try:
        for name, extra in zip(names, (["-G", group], []), strict=True):
            # With the next free uid, another test could get that of a user whom this one deleted.
            extra += ["--non-unique", "--uid", str(20_000 + secrets.randbelow(40_000))]
            admin("useradd", "--no-log-init", "-m", "-d", box.folder / name, *extra, name)
            os.chmod(box.folder / name, 0o700)
        first, second = map(pwd.getpwnam, names)
        yield SimpleNamespace(a=first, b=second, group=group)
    finally:
        for name in names:
            admin("userdel", "--force", name, check=False)
        admin("groupdel", group)
