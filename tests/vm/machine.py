"""Runs a virtual machine with no network under software emulation, and shell lines in it."""

import json
import shlex
import socket
import subprocess
from pathlib import Path

from tests.harness.box import WAITING
from tests.harness.needs import need_program
from tests.harness.waiting import until

TIMEOUT = 900
# Emulated vector instructions are slower than plain ones, so this model lacks AVX.
_CPU = "Nehalem"
# The kernel rewrites its scheduler's code whenever the first CPU quota is set or the last is
# removed. With a thread for each CPU, qemu 7.2 then hangs for good about once in 500 times.
_ACCELERATOR = "tcg,thread=single"
_KERNEL_OPTIONS = (
    *("console=ttyS0", "quiet", "mitigations=off", "init_on_alloc=0", "cryptomgr.notests"),
    # With libraries at fixed addresses, qemu can use the code that it has already translated.
    "norandmaps",
    # No test needs these, which would run at each boot or when a test steps the clock.
    *(f"systemd.mask={unit}" for unit in ("timers.target", "e2scrub_reap.service")),
    *(f"systemd.mask=podman{name}.service" for name in ("", "-restart", "-auto-update")),
    "systemd.mask=podman.socket",
)


class Machine:
    """A running VM, whose second disk holds the folder `payload`. The image is never changed."""

    def __init__(self, folder, payload):
        build = Path(__file__).with_name("build-image.sh")
        image = Path(subprocess.check_output([build], text=True).strip())
        subprocess.run(
            [need_program("mke2fs"), "-q", "-t", "ext4", "-d", payload, folder / "payload", "1G"],
            check=True,
        )
        self.console = folder / "console"
        self._qemu = subprocess.Popen(
            [
                *(need_program("qemu-system-x86_64"), "-accel", _ACCELERATOR, "-cpu", _CPU),
                *("-smp", "2", "-m", "2G", "-nic", "none", "-nodefaults", "-display", "none"),
                *("-snapshot", "-kernel", image / "vmlinuz", "-initrd", image / "initrd"),
                *("-append", " ".join(_KERNEL_OPTIONS)),
                *("-drive", f"file={image}/disk.img,format=raw,if=virtio"),
                *("-drive", f"file={folder}/payload,format=raw,if=virtio"),
                *("-serial", f"file:{self.console}", "-serial", f"unix:{folder}/agent,server=on"),
            ]
        )
        self._socket = socket.socket(socket.AF_UNIX)
        until(lambda: self._socket.connect_ex(f"{folder}/agent") == 0)
        self._socket.settimeout(TIMEOUT)
        self._answers = self._socket.makefile("rb")

    def await_boot(self):
        while b'"booted"' not in self._read():
            pass

    def sh(self, line, *, user=None, status=0):
        """Run a shell line, check its exit status, and return its stdout and stderr together."""
        if user is not None:
            line = f"cd ~{user} && runuser -u {user} -- bash -c {shlex.quote(line)}"
        self._socket.sendall(json.dumps(line).encode() + b"\n")
        answer = json.loads(self._read())
        assert status in (None, answer["status"]), f"{line}\n{answer['output']}"
        return answer["output"].replace(WAITING, "").strip()

    def until(self, line, **options):
        """Wait for the line to succeed."""
        loop = f"until {line}; do sleep 1; done"
        return self.sh(f"timeout 600 bash -c {shlex.quote(loop)}", **options)

    def reboot(self, how="systemctl reboot"):
        self._socket.sendall(json.dumps(how).encode() + b"\n")
        self.await_boot()

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        self._answers.close()
        self._socket.close()

    def _read(self):
        line = self._answers.readline()
        assert line, self.console.read_text()[-3000:]
        return line
