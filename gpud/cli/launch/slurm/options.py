"""Slurm's options are collected here, and those about resources become gpud's flags."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.launch.slurm import known, values
from gpud.cli.launch.slurm.values import Cards
from gpud.model.errors import BadInput
from gpud.model.formats.quantities import KIB
from gpud.model.options import HIGHEST_PRIORITY, MAX_TASKS

ONE_NODE = "a job runs on one box"
_MEMORY = ("mem", "mem_per_cpu", "mem_per_gpu")
_CPUS = ("cpus_per_task", "cpus_per_gpu")


class NotOffered(BadInput):
    """The option is right for Slurm, but asks for something that gpud does not have."""


class SlurmOptions:
    """These are Slurm's options for one job. Of two values for one option, the later one wins."""

    cards: Cards | None = None
    cards_per_task: Cards | None = None
    gpu_mem: int | None = None
    gpu_bind: str | None = None
    ntasks: int | None = None
    tasks_per_node: int | None = None
    tasks_per_gpu: int | None = None
    cpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    least_cpus: int = 0
    mem: int | None = None
    mem_per_cpu: int | None = None
    mem_per_gpu: int | None = None
    time: str | None = None
    name: str | None = None
    chdir: str | None = None
    output: str | None = None
    error: str | None = None
    truncate: bool | None = None
    export: str | None = None
    array: str | None = None
    at_once: int | None = None
    dependency: str | None = None
    begin: float | None = None
    signal: values.Signal | None = None
    requeue: bool | None = None
    priority: int | None = None
    events: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.given: dict[str, str | None] = {}
        """This has each option that was taken, under its long name."""
        self.ignored: list[str] = []
        self._outranked: set[str] = set()

    def take(self, name: str, value: str | None) -> None:
        """Note an option. Raise BadInput, which names it, if it is wrong or cannot be obeyed."""
        try:
            if name in known.REFUSED:
                raise NotOffered(known.REFUSED[name])
            if name == "gpu-bind" and re.fullmatch(values.BINDING, value or ""):
                self.gpu_bind = value
            elif name in known.IGNORED:
                self.ignored.append(f"--{name}")
            elif value == "" and name not in known.HARMLESS and name not in ("dependency", "gres"):
                raise BadInput("it has no value")
            elif name in _FIELDS:
                field, read = _FIELDS[name]
                self._set(field, read(value))
            elif name in _READERS:
                _READERS[name](self, value or "")
        except BadInput as error:
            raise type(error)(f"--{name}: {error}") from None
        self.given[name] = value

    def outrank(self) -> None:
        """Let the options that follow win even over other ways to ask for CPUs or memory."""
        self._outranked = {*_MEMORY, *_CPUS}

    def _set(self, field: str, value: object) -> None:
        for group in (_MEMORY, _CPUS):
            for rival in self._outranked.intersection(group) if field in group else ():
                self._outranked.remove(rival)
                setattr(self, rival, None)
        setattr(self, field, value)

    @property
    def tasks(self) -> int:
        """Return how many tasks an srun in the job starts."""
        if counts := [count for count in (self.ntasks, self.tasks_per_node) if count]:
            return min(counts)
        by_cards = (self.tasks_per_gpu or 0) * (self.cards.number if self.cards else 0)
        return min(by_cards, MAX_TASKS) or 1

    @property
    def gpus_per_task(self) -> int | None:
        return self.cards_per_task.number if self.cards_per_task else None

    @property
    def binding(self) -> str | None:
        """Return how srun divides the cards among its tasks, as a value of --gpu-bind."""
        return self.gpu_bind or (f"single:{self.tasks_per_gpu}" if self.tasks_per_gpu else None)

    @property
    def card_type(self) -> str | None:
        kinds = (cards.kind for cards in (self.cards, self.cards_per_task) if cards)
        return next(filter(None, kinds), None)

    @property
    def profile(self) -> str | None:
        """Return the MIG profile in the type of its cards, if there is one."""
        found = re.search(r"[0-9]g\.[0-9]+gb", self.card_type or "")
        return found[0] if found else None

    def check_one_node(self) -> None:
        if self.ntasks and self.tasks_per_node and self.ntasks > self.tasks_per_node:
            raise BadInput(f"--ntasks: it is above --ntasks-per-node, but {ONE_NODE}")

    def resources(self, typed: RequestFlags | None = None, *, usual_gpus: int = 0) -> RequestFlags:
        """Return gpud's flags for the whole job. Those that were `typed` win.

        `usual_gpus` is the number of cards that the job gets if nothing asks for any.
        """
        flags = replace(typed) if typed else RequestFlags()
        if flags.gpus is None and flags.mig is None and not flags.card:
            flags.gpus = self._gpus()
            flags.mig = self.profile
        gpus = max(usual_gpus, bool(flags.mig)) if flags.gpus is None else flags.gpus
        if flags.card:
            gpus = flags.to_request().gpus
        if flags.cpus is None:
            flags.cpus = self._cpus(gpus)
        flags.mem = flags.mem or _size(self._memory(flags.cpus or self.tasks, gpus))
        flags.gpu_mem = flags.gpu_mem or (_size(self.gpu_mem) if gpus else None)
        flags.time = flags.time or self.time
        return flags

    def _gpus(self) -> int | None:
        counts = [self.cards.number] if self.cards else []
        if self.cards_per_task:
            counts.append(self.cards_per_task.number * self.tasks)
        if self.tasks_per_gpu and not counts:
            counts.append(-(-self.tasks // self.tasks_per_gpu))
        return max(counts, default=None)

    def _cpus(self, gpus: int) -> int | None:
        asked = (self.cpus_per_task or 0) * self.tasks or (self.cpus_per_gpu or 0) * gpus
        # A number of CPUs is also a limit, and one CPU for each task would starve a training.
        if not asked and not gpus and self.tasks > 1:
            asked = self.tasks
        return max(asked, self.least_cpus) or None

    def _memory(self, cpus: int, gpus: int) -> int:
        if self.mem is not None:
            return self.mem
        return (self.mem_per_cpu or 0) * cpus or (self.mem_per_gpu or 0) * gpus

    def _read_gres(self, value: str) -> None:
        """Read a list like `gpu:a100:2,VRAM:24G`. Clusters have their own names for card memory."""
        items = (re.sub("^gres[:/]", "", item).replace("=", ":") for item in value.split(","))
        amounts = [item.lower().partition(":")[::2] for item in items if item]
        if gpus := [amount or "1" for name, amount in amounts if name == "gpu"]:
            self.cards = values.cards(",".join(gpus))
        for name, amount in amounts:
            size = re.fullmatch(r"(?:.*:)?([0-9]{1,6}(?:[mg]i?b?)?)", amount)
            if name == "none":
                self.cards = Cards(0)
            elif size and re.fullmatch("(vram|gpu_?mem(ory)?|gmem)(_?per_?gpu)?", name):
                self.gpu_mem = values.memory(size[1])
            elif name in ("shard", "mps"):
                raise NotOffered("for a part of a card, use `gpud submit --shared --gpu-mem SIZE`")
            elif name != "gpu":
                self.ignored.append(f"--gres={name[:80]}")

    def _read_tres_per_task(self, value: str) -> None:
        for item in value.split(","):
            name, _, amount = item.removeprefix("gres/").replace("=", ":").partition(":")
            if name == "cpu":
                self._set("cpus_per_task", values.number(amount))
            elif name == "gpu":
                self.cards_per_task = values.cards(amount or "1")
            else:
                raise BadInput(f"gpud has no {name[:80]!r}: give cpu=N or gres/gpu=N")

    def _read_nodes(self, value: str) -> None:
        if values.number(re.split("[-,]", value)[0]) > 1:
            raise BadInput(f"{ONE_NODE}, so ask for 1 node")

    def _read_array(self, value: str) -> None:
        indices, _, cap = value.replace("[", "").replace("]", "").partition("%")
        if cap and not re.fullmatch("[0-9]{1,6}", cap):
            raise BadInput(f"{value[:80]!r} is not an array, like 0-49%4")
        self.array, self.at_once = indices, int(cap or 0) or None

    def _read_mail_type(self, value: str) -> None:
        events, others = values.mail_events(value)
        is_none = "NONE" in value.upper().split(",")
        self.events = () if is_none else tuple(dict.fromkeys([*self.events, *events]))
        self.ignored += (f"--mail-type={kind}" for kind in others)

    def _read_kill_on_invalid(self, value: str) -> None:
        if value.lower() != "yes":
            self.ignored.append(
                "--kill-on-invalid-dep=no (a job that can never start is cancelled)"
            )


def _size(amount: int | None) -> str | None:
    return f"{-(-amount // KIB)}K" if amount else None


def _tasks(value: str) -> int:
    if (count := values.number(value)) > MAX_TASKS:
        raise BadInput(f"a job has at most {MAX_TASKS:,} tasks")
    return count


def _log(value: str) -> str:
    return os.devnull if value.lower() == "none" else value


def _truncates(value: str) -> bool:
    if value[0].lower() not in "at":
        raise BadInput("write append or truncate")
    return value[0].lower() == "t"


def _priority(nice: str | None) -> int:
    if nice is not None and not re.fullmatch("[+-]?[0-9]{1,10}", nice):
        raise BadInput(f"{nice[:80]!r} is not a whole number")
    return max(-HIGHEST_PRIORITY, min(-int(nice or 100), HIGHEST_PRIORITY))


_FIELDS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "gpus": ("cards", values.cards),
    "gpus-per-node": ("cards", values.cards),
    "gpus-per-task": ("cards_per_task", values.cards),
    "ntasks": ("ntasks", _tasks),
    "ntasks-per-node": ("tasks_per_node", _tasks),
    "tasks-per-node": ("tasks_per_node", _tasks),
    "ntasks-per-gpu": ("tasks_per_gpu", _tasks),
    "ntasks-per-tres": ("tasks_per_gpu", _tasks),
    "cpus-per-task": ("cpus_per_task", values.number),
    "cpus-per-gpu": ("cpus_per_gpu", values.number),
    "mincpus": ("least_cpus", values.number),
    "mem": ("mem", values.memory),
    "mem-per-cpu": ("mem_per_cpu", values.memory),
    "mem-per-gpu": ("mem_per_gpu", values.memory),
    "time": ("time", values.time),
    "job-name": ("name", str),
    "chdir": ("chdir", str),
    "workdir": ("chdir", str),  # Many scripts have this older name.
    "output": ("output", _log),
    "error": ("error", _log),
    "open-mode": ("truncate", _truncates),
    "export": ("export", str),
    "dependency": ("dependency", str),
    "begin": ("begin", lambda value: values.begin(value, time.time())),
    "signal": ("signal", values.signal),
    "requeue": ("requeue", lambda _: True),
    "no-requeue": ("requeue", lambda _: False),
    "nice": ("priority", _priority),
}
"""These options each set one field, to what a function reads from their value."""
_READERS: dict[str, Callable[[SlurmOptions, str], None]] = {
    "gres": SlurmOptions._read_gres,
    "tres-per-task": SlurmOptions._read_tres_per_task,
    "nodes": SlurmOptions._read_nodes,
    "array": SlurmOptions._read_array,
    "mail-type": SlurmOptions._read_mail_type,
    "kill-on-invalid-dep": SlurmOptions._read_kill_on_invalid,
}
