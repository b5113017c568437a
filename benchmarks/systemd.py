"""The hand-over under systemd, as a ratio to the plain launcher's.

    python -m benchmarks.systemd

Both run in the tests' virtual machine, which needs root. It is emulated in software, so the times
themselves mean nothing.
"""

import contextlib
import itertools
import statistics
import tempfile
from pathlib import Path

from benchmarks.timing import report
from tests.harness.driver import compile_stub
from tests.vm.machine import Machine
from tests.vm.payload import FROM_WHEEL, PREPARE, fill

TURNS, ROUNDS = 3, 10
_JOB = "date +%s.%N >> stamps; sleep 2; date +%s.%N >> stamps"


def hand_overs(vm: Machine, launcher: str) -> list[float]:
    vm.sh(f"echo 'jobs.launcher = \"{launcher}\"' > /etc/gpud/config.toml; systemctl restart gpud")
    submit = f"gpud submit --card 0 --array 0-{ROUNDS} sh -c '{_JOB}' 2>/dev/null"
    stamps = vm.sh(f"rm -f stamps; gpud wait $({submit}) 2>/dev/null; cat stamps", user="alice")
    return [b - a for a, b in itertools.pairwise(map(float, stamps.split()))][1::2]


def main() -> None:
    plain: list[float] = []
    fenced: list[float] = []
    with tempfile.TemporaryDirectory() as scratch:
        (payload := Path(scratch, "files")).mkdir()
        fill(payload, compile_stub(Path(scratch, "stub")))
        with contextlib.closing(Machine(Path(scratch), payload)) as vm:
            vm.await_boot()
            vm.sh(f"{PREPARE}{FROM_WHEEL} install")
            # The launchers take turns, so that a busy host slows both alike.
            for _ in range(TURNS):
                plain += hand_overs(vm, "plain")
                fenced += hand_overs(vm, "systemd")
    report("plain", plain)
    report("systemd", fenced)
    print(f"ratio {statistics.median(fenced) / statistics.median(plain):.2f}")


if __name__ == "__main__":
    main()
