"""If a job's command is a script, the submit reads it and runs a copy of it."""

import os
import re
import shlex
import zlib
from itertools import pairwise
from typing import NamedTuple

from gpud.cli.launch.textfile import shell_text
from gpud.cli.output import console
from gpud.model.errors import Refused
from gpud.model.formats.text import from_wire

# The copy is passed in a variable, which keeps it out of `ps` and the database. Linux allows 128K.
MAX_COPY_BYTES = 120_000
MAX_READ_BYTES = 8 * MAX_COPY_BYTES
SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")
_SHELL = r"(^|/)(ba|z|da|k)?sh$"
_RUNS_COPY = r".*\bunset GPUD_SCRIPT_[0-9A-F]{8}\b.*"
_FILE_OF_COPY = '"${GPUD_SLURM_FOLDER}_script"'
_MODULE_SETUPS = ("modules.sh", "lmod.sh", "z00_lmod.sh")


class Script(NamedTuple):
    """A script is a shell script, or any other text file that has #SBATCH lines."""

    path: str
    text: str
    by_sbatch: bool = False
    """sbatch copies any script, as its callers delete theirs, and reads the lines strictly."""
    preamble: str = ""
    """These commands run first, in the script's own shell."""

    @property
    def is_for_slurm(self) -> bool:
        has_marks = re.search(r"(?m)^[ \t]*#SBATCH[\s-]|\bSLURM_", self.text)
        return bool(has_marks) or calls(self.text, "srun")

    @property
    def interpreter(self) -> list[str]:
        first = self.text.partition("\n")[0]
        words = first[2:].split() if first.startswith("#!") else []
        return [word for word in words if word not in ("-", "--")] or ["bash"]

    @property
    def is_shell(self) -> bool:
        return any(re.search(_SHELL, word) for word in self.interpreter)

    @property
    def why_not_copied(self) -> str | None:
        """Return why the script must be run from its file, or None if a copy of it can be run."""
        if len(from_wire(self.text)) > MAX_COPY_BYTES:
            return f"it is over {MAX_COPY_BYTES:,} bytes"
        if self.by_sbatch:
            return None
        if not self.is_shell:
            return "it is not a shell script"
        return "it uses BASH_SOURCE" if "BASH_SOURCE" in self.text else None

    def command(self, arguments: list[str]) -> list[str]:
        """Return the command that runs the script. `$0` is its path, so it finds its neighbours."""
        name, path = self._variable, self.path
        write_copy = f'printf %s "${name}" >{_FILE_OF_COPY} && unset {name}'
        if self.why_not_copied:
            if not (self.preamble and self.is_shell):
                return [*self.interpreter, path, *arguments]
            line, path = '. "$0"', os.path.join(".", path)
        elif not self.is_shell:
            line = f'{write_copy} && exec {shlex.join(self.interpreter)} {_FILE_OF_COPY} "$@"'
            return ["/bin/sh", "-c", line, path, *arguments]
        elif "BASH_SOURCE" in self.text:
            line = f"{write_copy} && BASH_ARGV0={_FILE_OF_COPY} && . {_FILE_OF_COPY}"
        else:
            line = f'eval "unset {name}; ${name}"'
        return [*self.interpreter, "-c", self.preamble + line, path, *arguments]

    @property
    def variables(self) -> dict[str, str]:
        """Return the variable that holds the script's copy, if it has one."""
        return {} if self.why_not_copied else {self._variable: self.text}

    @property
    def _variable(self) -> str:
        """Return a name for this file alone, since jobs that are rerun share one environment."""
        return f"GPUD_SCRIPT_{zlib.crc32(os.fsencode(os.path.abspath(self.path))):08X}"


def find(word: str) -> Script | None:
    """Return the script that the word names, or None if it names another kind of program."""
    if not os.path.isfile(word) or _is_on_path(word):
        return None
    try:
        with open(word, "rb") as file:
            data = file.read(MAX_READ_BYTES)
    except OSError:
        return None
    has_suffix = word.endswith(SUFFIXES)
    # Decoding is slow, so other programs stop here. In UTF-16 the letters have NULs between them.
    if not has_suffix and b"#SBATCH" not in data.replace(b"\0", b""):
        return None
    text = shell_text(data)
    if "\0" in text and has_suffix and not os.access(word, os.X_OK):
        raise Refused(f"{word} is not plain text: save it as UTF-8")
    if "\0" in text or not (has_suffix or re.search(r"(?m)^#SBATCH\s", text)):
        return None
    return _checked(Script(word, text), data)


def read_for_sbatch(path: str | None) -> Script:
    """Return the script in a file of any name, or on standard input if there is no path."""
    try:
        with open(0 if path is None else path, "rb", closefd=path is not None) as file:
            data = file.read(MAX_READ_BYTES)
    except OSError as error:
        raise Refused(f"cannot read {path or 'the script'}: {error.strerror}") from None
    is_file = (
        path is not None and os.path.isfile(path) and not re.match("/dev/(fd|std)|/proc/", path)
    )
    script = Script(path if path and is_file else "sbatch", shell_text(data), by_sbatch=True)
    if "\0" in script.text:
        raise Refused(f"{path} is not a script: to run a program, use --wrap")
    if not script.text.strip():
        raise Refused("the script is empty")
    if script.why_not_copied and not is_file:
        raise Refused(f"the script is over {MAX_COPY_BYTES:,} bytes: put it in a file")
    return _checked(script, data)


def _checked(script: Script, data: bytes) -> Script:
    if script.is_shell and script.why_not_copied and b"\r\n" in data:
        raise Refused(windows_line_ends_message(script.path))
    return script


def calls(text: str, programs: str) -> bool:
    """Return whether a script seems to run one of the programs, which are a regular expression."""
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    return bool(re.search(rf"(?<![\w/.$-])({programs})(?![\w/.=-])", code))


def windows_line_ends_message(path: str) -> str:
    return f"{path!r} has Windows line ends. To fix it, run: sed -i 's/\\r$//' {shlex.quote(path)}"


def copied_by(command: list[str]) -> str | None:
    """Return the path of the script whose copy the command runs, if it runs one."""
    return next((path for word, path in pairwise(command) if re.fullmatch(_RUNS_COPY, word)), None)


def runs_from_a_file(command: list[str]) -> bool:
    """Return whether the command writes its script's copy to a file, and runs that."""
    return any(_FILE_OF_COPY in word for word in command)


def warn_of_differences(script: Script) -> None:
    """Warn if the script is not copied, or needs a cluster's modules."""
    if script.why_not_copied:
        console.say(
            f"{script.path} is not copied, because {script.why_not_copied}. If you edit it before "
            "the job starts, the job runs the edited file."
        )
    if script.is_shell:
        warn_of_modules(script.path, script.text)


def warn_of_modules(label: str, text: str) -> None:
    call = r"(?m)(^|^[^#\n]{0,500}?([;&|]|\b(then|do|else)))[ \t]*(module[ \t]+[a-z-]|ml[ \t]+\w)"
    if re.search(call, text) and not re.search(r"\bmodule ?\(\)", text) and not _has_modules():
        console.say(
            f"Warning: {label} calls `module`, which this box does not have, so those lines will "
            "fail. Remove them, and activate your venv or conda environment before you submit. "
            "To skip them with no edit, first run: module() { :; }; export -f module"
        )


def _has_modules() -> bool:
    if any(name.startswith(("BASH_FUNC_module", "LMOD_CMD", "MODULESHOME")) for name in os.environ):
        return True
    setups = (f"/etc/profile.d/{name}" for name in _MODULE_SETUPS)
    return any(map(os.path.exists, setups)) or _is_on_path("module")


def _is_on_path(word: str) -> bool:
    """Do as `shutil.which` does, whose import loads three compression libraries."""
    paths = (os.path.join(folder, word) for folder in os.get_exec_path())
    return "/" not in word and any(os.path.isfile(p) and os.access(p, os.X_OK) for p in paths)
