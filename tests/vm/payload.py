"""Makes what the VM is given: a user's venv with the wheel, and two cards of the stub driver."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.harness.driver import Driver, compile_cuda_stub, geforce, long_uuid

PROJECT = Path(__file__).parents[2]
FROM_WHEEL = "/mnt/venv/bin/python -m gpud"
# Nothing in the VM imports these. They are half of the files that each `gpud install` copies,
# which is slow under emulation. The `public_gpud` fixture makes a complete copy.
_LEFT_OUT = (
    *(f"{name}/**/*.*" for name in ("apprise", "markdown", "oauthlib", "requests", "urllib3")),
    *(f"{name}/**/*.*" for name in ("sqlalchemy/orm", "*/testing", "alembic/templates", "yaml")),
    "pygments/lexers/**/[!_]*.py*",
)
PREPARE = """
set -e
useradd -m alice && useradd -m bob && useradd -m carol
mount /dev/vdb /mnt && chown -R alice /mnt/venv
cp /mnt/lib*.so.1 /usr/lib && cp /mnt/nvml /etc/nvml-stub && ldconfig
mkdir -m 777 /etc/nvml-stub.d && install /mnt/train /usr/local/bin
install /mnt/ask_daemon.py /usr/local/bin/ask-daemon
install /mnt/cuda_sees.py /usr/local/bin/cuda-sees
printf 'c /dev/nvidia%s 0666 - - - 195:%s\\n' 0 0 1 1 ctl 255 > /etc/tmpfiles.d/nvidia.conf
echo 'c /dev/other 0666 - - - 231:0' >> /etc/tmpfiles.d/nvidia.conf
echo 'r! /etc/nvml-stub.d/*' >> /etc/tmpfiles.d/nvidia.conf
systemd-tmpfiles --create nvidia.conf
"""


def fill(folder, stub_library):
    """Put the payload in the folder. A venv made here works in the VM, as its Debian is ours."""
    folder.chmod(0o755)
    pip = (sys.executable, "-m", "pip", "-q")
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, PROJECT], check=True)
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", folder / "venv"], check=True)
    install = ("install", "-c", PROJECT / "constraints.txt", *folder.glob("*.whl"))
    subprocess.run([*pip, "--python", folder / "venv/bin/python", *install], check=True)
    _leave_out(folder / "venv")
    _set_up_clone(folder / "clone")
    for script in ("ask_daemon.py", "cuda_sees.py"):
        shutil.copy(Path(__file__).with_name(script), folder)
    shutil.copy(stub_library / "libnvidia-ml.so.1", folder)
    compile_cuda_stub(folder)
    cards = [geforce(uuid=long_uuid(index), nvlink=1 - index) for index in (0, 1)]
    driver = Driver(stub_library, folder / "nvml", cards)
    driver.set(driver="580.178.04", follows_processes=1, has_nodes=1)


def _set_up_clone(clone):
    """Copy the project, and let scripts/setup fetch its packages, as the VM has no network."""
    files = subprocess.check_output(["git", "ls-files", "-z"], cwd=PROJECT, text=True)
    for name in filter(None, files.split("\0")):
        if not name.startswith("tests/") and (PROJECT / name).exists():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, clone / name)
    env = os.environ | {"PYTHON": "/usr/bin/python3"}
    subprocess.run([clone / "scripts/setup"], env=env, check=True)
    _leave_out(clone / ".venv")


def _leave_out(venv):
    for pattern in _LEFT_OUT:
        for path in list(venv.glob(f"lib/*/site-packages/{pattern}")):
            path.unlink()
