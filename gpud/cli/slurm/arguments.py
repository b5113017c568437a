"""The commands that ask about jobs, or change them, read their options in one way."""

import os
import pwd
import re
from collections.abc import Mapping

from gpud.cli.launch.slurm import getopt
from gpud.cli.slurm import messages
from gpud.model.errors import BadInput

_EVERYWHERE = "help usage verbose,v clusters,M= cluster= local federation json yaml"


class Arguments:
    """These are the options of one command, by their long names, and its other words."""

    def __init__(
        self,
        words: list[str],
        usage: str,
        known: str,
        *,
        ignored: str = "",
        refused: Mapping[str, str] | None = None,
    ) -> None:
        """`known`, `ignored` and the keys of `refused` are written as `getopt.table` takes them.

        The values of `refused` say what to do instead.
        """
        table = getopt.table(" ".join((_EVERYWHERE, known, ignored, *(refused or ()))))
        self.pairs, self.words = getopt.read(words, table, permute=True)
        if self.has("help", "usage"):
            messages.show_usage(usage)
        for spec, instead in {
            "json yaml": "gpud's own commands take --json",
            **(refused or {}),
        }.items():
            if given := self._among(spec):
                raise messages.unsupported(given[0], instead)
        messages.name_ignored(usage.split()[0], self._among(ignored))

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.pairs)

    def last(self, *names: str) -> str | None:
        return next((value for name, value in reversed(self.pairs) if name in names), None)

    def listed(self, *names: str) -> list[str]:
        """Return the items of an option that takes a list, and that may be given several times."""
        return items(*(value or "" for name, value in self.pairs if name in names))

    def users(self, *names: str) -> list[str]:
        """Return the names of the users in an option, which may give them as uids, and in --me."""
        named = [*self.listed(*names), *([str(os.geteuid())] if self.has("me") else [])]
        if not named and self.has(*names):
            raise BadInput("--user was given no name")
        return [
            user_name(int(word)) if re.fullmatch("[0-9]{1,9}", word) else word for word in named
        ]

    def take_no_words(self) -> None:
        if self.words:
            raise BadInput(f"Unrecognized option: {self.words[0]}")

    def _among(self, spec: str) -> list[str]:
        names = {re.split("[,=]", entry)[0] for entry in spec.split()}
        return [f"--{name}" for name, _ in self.pairs if name in names]


def items(*lists: str) -> list[str]:
    """Split at commas, but not inside the brackets of `12_[1,3]`."""
    return re.findall(r"(?:\[[^\[\]]*\]|[^,])+", ",".join(lists))


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
