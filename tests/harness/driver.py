"""Compiles the stub NVML library, and plays the part of the hardware behind it."""

import fcntl
import shutil
import subprocess
import uuid
from importlib import metadata
from pathlib import Path

from tests.harness.needs import need_program

XID_EVENTS = 0x8
NO_PERMISSION = 4
UNKNOWN = 999
GPU_IS_LOST = 15
RESET_REQUIRED = 16
IN_USE = 19
INSUFFICIENT_RESOURCES = 23
VERSION_MISMATCH = 18
# The slots and MiB of the profiles that tests cut by hand.
_A100_PROFILES = {"1g.5gb": (1, 4864), "2g.10gb": (2, 9856), "3g.20gb": (4, 19968)}


def installed_file(package, name):
    return next(file for file in metadata.files(package) if file.name == name).locate()


def compile_stub(folder, *flags, source="nvml_stub.c", library="libnvidia-ml.so.1"):
    headers = installed_file("nvidia-nvml-dev", "nvml.h").parent
    folder.mkdir(exist_ok=True)
    subprocess.run(
        [
            *(need_program("cc"), "-shared", "-fPIC", "-Wall", "-Werror", *flags),
            *("-Wno-format-truncation", f"-Wl,-soname,{library}", f"-I{headers}"),
            *(Path(__file__).with_name(source), "-o", folder / library),
        ],
        check=True,
    )
    return folder


def compile_cuda_stub(folder):
    """Make libcuda, one in `old` that lacks the checkpoint calls, and the program `train`."""
    headers = f"-I{installed_file('nvidia-cuda-runtime-cu12', 'cuda.h').parent}"
    library = {"source": "cuda_stub.c", "library": "libcuda.so.1"}
    compile_stub(folder, headers, "-pthread", **library)
    compile_stub(folder / "old", headers, "-pthread", "-DNO_CHECKPOINT", **library)
    sources = Path(__file__).with_name("cuda_training.c"), folder / "libcuda.so.1"
    flags = "-Wall", "-Werror", "-Wl,-rpath,$ORIGIN", headers
    subprocess.run([need_program("cc"), *flags, *sources, "-o", folder / "train"], check=True)
    return folder


def long_uuid(number, kind="GPU"):
    """Return a full-length UUID, for tests of CUDA, which gives a UUID as 16 bytes."""
    return f"{kind}-{uuid.UUID(int=0xABCDEF << 100 | number)}"


def geforce(**changes):
    return {
        "name": "NVIDIA GeForce RTX 3090",
        "total_mib": 24576,
        "used_mib": 1,
        "utilization": 0,
        "temperature": 35,
        "power_mw": 21500,
        "power_limit_mw": 350000,
        "energy_mj": 123456000,
        "persistence": 1,
        "clock_reasons": 1,
        "event_types": XID_EVENTS,
    } | changes


def a100(**changes):
    datacentre = {"name": "NVIDIA A100-SXM4-40GB", "total_mib": 40960, "ecc_errors": 0}
    return geforce(**datacentre, mig_mode=0, most_slices=7, power_limit_mw=400000) | changes


def sliced_a100(slices=None):
    """Return an A100 in MIG mode. `slices` maps the driver's sparse indices to profiles."""
    card = a100(mig_mode=1, utilization=None)
    for index, profile in (slices or {0: "3g.20gb", 2: "2g.10gb", 5: "1g.5gb"}).items():
        piece = {
            "uuid": f"MIG-{profile}-{index}",
            "name": f"NVIDIA A100-SXM4-40GB MIG {profile}",
            "total_mib": _A100_PROFILES[profile][1],
            "used_mib": 13,
            "compute_slices": int(profile[0]),
            "gpu_instance": index + 1,
            "compute_instance": 0,
        }
        card |= {f"{index}.{key}": value for key, value in piece.items()}
    return card


class Driver:
    """The file from which the stub library reads the state of its cards at every call.

    Card N has the UUID `GPU-N`. Minor numbers run backwards, so they differ from the indices.
    """

    def __init__(self, library, path, cards):
        self.library = library
        self.path = path
        self.env = {"LD_LIBRARY_PATH": str(library), "NVML_STUB": str(path)}
        self.changed = path.with_name(f"{path.name}.d")
        self.changed.mkdir(exist_ok=True)
        self._values = {"driver": "570.86.15", "cards": " ".join(map(str, range(len(cards))))}
        for index, card in enumerate(cards):
            self.set_card(index, **{"uuid": f"GPU-{index}", "minor": len(cards) - 1 - index} | card)

    def set(self, **values):
        """Change these keys of the file. The value None removes a key."""
        self._values |= values
        partial = self.path.with_suffix(".partial")
        partial.write_text("".join(f"{k}={v}\n" for k, v in self._values.items() if v is not None))
        partial.replace(self.path)

    def set_card(self, index, **values):
        self.set(**{f"{index}.{key}": value for key, value in values.items()})

    def add_process(self, place, pid, mib=8000, busy=90, kind="compute"):
        """List a process on `place`, which is a card's index, or `CARD.SLICE`."""
        key, word = f"{place}.{kind}", f"{pid}:{mib}:{busy}"
        # Once the stub libcuda has written this list, the stub no longer reads it from the file.
        if (listed := self.changed / key).exists():
            with (self.changed / "cuda").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                listed.with_name("partial").write_text(f"{listed.read_text()} {word}")
                listed.with_name("partial").replace(listed)
        self._append(key, word)

    def cut(self, index, profile, start):
        """Make a slice, as an admin would with nvidia-smi."""
        size, mib = _A100_PROFILES[profile]
        values = {"profile": f"{profile} {size}", "name": f"MIG {profile}", "total_mib": mib}
        values |= {"used_mib": 13, "compute_slices": profile[0], "compute_instance": 0}
        values |= {"gpu_instance": start + 1, "uuid": f"MIG-by-hand-{index}-{start}"}
        for key, value in values.items():
            (self.changed / f"{index}.{start}.{key}").write_text(str(value))

    def layout(self, index):
        """Return the GPU instances by first slot. One with no compute instance ends in `?`."""
        found = {}
        for path in self.changed.glob(f"{index}.*.profile"):
            usable = path.with_suffix(".uuid").exists()
            found[int(path.name.split(".")[1])] = path.read_text().split()[0] + "?" * (not usable)
        return found

    def changes(self):
        """Return the names of the calls that have changed a card so far."""
        path = self.changed / "calls"
        return path.read_text().split() if path.exists() else []

    def reboot(self):
        shutil.rmtree(self.changed)
        self.changed.mkdir()

    def raise_xid(self, index, code):
        self._append("xids", f"{index}:{code}")

    def _append(self, key, word):
        self.set(**{key: f"{self._values.get(key) or ''} {word}".strip()})
