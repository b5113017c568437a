"""Plays the part of the driver that pauses processes, and starts trainings for it to pause."""

import shlex
import shutil
import signal

from tests.harness.waiting import until

DRIVER = "580.178.04"
RUNNING, LOCKED, CHECKPOINTED, FAILED = range(4)
CALLS = ("lock", "checkpoint", "restore", "unlock", "state", "thread")

# These are the keys of cuda_stub_checkpoint.c for each way in which the driver can fail.
FAULTS = {
    "lock_times_out": {"lock_gives": 600},
    "lock_kills": {"lock_kills": int(signal.SIGSEGV)},
    "checkpoint_unsupported": {"checkpoint_gives": 801},
    "checkpoint_out_of_memory": {"checkpoint_gives": 2},
    "checkpoint_unsupported_for_good": {"checkpoint_gives": 801, "checkpoint_leaves": FAILED},
    "checkpoint_out_of_memory_for_good": {"checkpoint_gives": 2, "checkpoint_leaves": FAILED},
    "restore_out_of_memory": {"restore_gives": 2},
    "restore_invalid": {"restore_gives": 1},
    "restore_unsupported": {"restore_gives": 801},
    "restore_corrupts": {"corrupts": 1},
    "exits_in_checkpoint": {"checkpoint_kills": 0},
    "killed_in_checkpoint": {"checkpoint_kills": int(signal.SIGKILL)},
    "exits_in_restore": {"restore_kills": 0},
    "killed_in_restore": {"restore_kills": int(signal.SIGKILL)},
    "keeps_memory": {"keeps_memory": 1},
    "stale_replies": {"stale_replies": 1},
    "unknown_code": {"checkpoint_gives": 12345},
    "unknown_state": {"checkpoint_leaves": 7},
    "old_version": {"cuda_version": 12080},
    **{f"{call}_hangs": {f"hold_during_{call}": 1} for call in CALLS},
}


class Cuda:
    """The stub libcuda of one `Driver`, which it turns into one that can move processes out.

    `built` is a folder from `compile_cuda_stub`. Calls take a tenth of their real time, and a
    process that is moved out uses a thousandth of the host memory. `driver.set` can change
    `time_scale` and `ram_scale`.
    """

    def __init__(self, driver, built):
        self.driver = driver
        self._faults, self._holds = set(), set()
        # Jobs of other users must be able to load the copy.
        self.folder = driver.path.with_name("driver")
        shutil.copytree(driver.library, self.folder)
        shutil.copytree(built, self.folder, dirs_exist_ok=True)
        self.folder.chmod(0o755)
        driver.changed.chmod(0o777)
        driver.env["LD_LIBRARY_PATH"] = str(self.folder)
        driver.set(driver=DRIVER, follows_processes=1, time_scale=0.1, ram_scale=0.001)

    def training(self, name, mib=1000):
        """Return a training whose files are NAME.* in a folder beside the stub's."""
        return Training(self, name, mib)

    def fail(self, fault):
        """Make the driver fail in one of the ways in FAULTS, until `mend`."""
        self._faults |= set(FAULTS[fault])
        self.driver.set(**FAULTS[fault])

    def hold(self, call, when="before", skip=0):
        """Make a call wait `before`, `during` or `after` its work, until `release` or `mend`.

        `skip` calls of that name pass first.
        """
        self._holds.add(key := f"hold_{when}_{call}")
        self.driver.set(**{key: self.calls(states=True).count(call) + skip + 1})

    def held(self):
        """Wait until a call is held, and return the pid of its caller."""
        return until(self.now_held)

    def now_held(self):
        """Return the pid of the last caller that was held since `release`, or None."""
        return next(map(int, reversed(_lines(self.driver.changed / "cuda_held"))), None)

    def release(self):
        """Let every held call go on."""
        self.driver.set(**dict.fromkeys(self._holds))
        (self.driver.changed / "cuda_held").unlink(missing_ok=True)

    def mend(self):
        """End every fault, and let every held call go on."""
        self.driver.set(**dict.fromkeys(self._faults))
        self.release()

    def remove_calls(self):
        """Give new processes a libcuda that lacks the checkpoint calls."""
        (self.folder / "old" / "libcuda.so.1").replace(self.folder / "libcuda.so.1")

    def calls(self, *, states=False):
        """Return the names of the calls so far. Those that only read are left out by default."""
        names = [line.split()[0] for line in _lines(self.driver.changed / "cuda_calls")]
        return [name for name in names if states or name in CALLS[:4]]

    def state_of(self, pid):
        """Return the driver's state of a process, without a call into it."""
        return int(_lines(self.driver.changed / f"pid.{pid}.states")[-1])


class Training:
    """One run of cuda_training.c. Submit its `line`, or start its `command`."""

    def __init__(self, cuda, name, mib):
        self._cuda = cuda
        self._stem = cuda.driver.changed / name
        stub = f"NVML_STUB={cuda.driver.path}"
        self.command = ["env", stub, str(cuda.folder / "train"), str(self._stem), str(mib)]
        self.line = f"exec {shlex.join(self.command)}"

    def pids(self):
        """Return the pid of each time that it was started."""
        return [int(line) for line in self._read("pids")]

    @property
    def pid(self):
        """Wait for its first step, by when it has its memory, and return its pid."""
        until(self.steps)
        return self.pids()[-1]

    @property
    def state(self):
        return self._cuda.state_of(self.pid)

    def steps(self):
        """Return the `time.monotonic()` of each step so far."""
        return [float(line) for line in self._read("steps")]

    def advances(self):
        """Wait until it has made a new step. One that was half done does not count."""
        before = len(self.steps())
        return until(lambda: len(self.steps()) > before + 1)

    def saved(self):
        """Return whether it has saved after a SIGTERM, for which it needs its card."""
        return bool(self._read("saved"))

    def finish(self):
        """Let it end after its next step."""
        self._stem.with_name(f"{self._stem.name}.go").touch()

    def _read(self, suffix):
        return _lines(self._stem.with_name(f"{self._stem.name}.{suffix}"))


def _lines(path):
    """Return the whole lines of a file that may be missing, or in the middle of a write."""
    return path.read_text().split("\n")[:-1] if path.exists() else []
