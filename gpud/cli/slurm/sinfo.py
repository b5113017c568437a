"""This is `sinfo`. There is one partition, whose nodes are the boxes of the lab."""

import os
import time
from collections.abc import Callable

from gpud.cli.slurm import columns, fields, jobs, nodes
from gpud.cli.slurm.arguments import Arguments
from gpud.cli.slurm.columns import Column, Field
from gpud.cli.slurm.nodes import Node

_USAGE = "sinfo [-N] [-l | -s | -R | -o FORMAT | -O FIELDS] [-n HOSTS] [-t STATES] [-h]"
_OPTIONS = (
    "Node,N long,l summarize,s list-reasons,R format,o= Format,O= nodes,n= states,t= noheader,h "
    "responding,r dead,d all,a hide exact,e noconvert sort,S="
)
_REFUSED = {"iterate,i=": "use `watch sinfo`", "reservation,T": "use `gpud status`"}
# A # stands for the width of the longest name of a box.
_PLAIN, _SUMMARY = "%9P %.5a %.10l %.6D %.6t %N", "%9P %.5a %.10l %.16F %N"
_LONG = "%9P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"
_NODES, _LONG_NODES = "%#N %.6D %.9P %6t", "%#N %.6D %.9P %.11T %4c %.6m %8G %20E"
_REASONS = "%20E %N"


def _alike(value: Callable[[Node], object]) -> Callable[[list[Node]], object]:
    """Return a field's value for a row, all of whose nodes have the same one."""
    return lambda row: value(row[0])


def _counts(row: list[Node]) -> str:
    busy = sum(node.state in ("mixed", "allocated") for node in row)
    idle = sum(node.state == "idle" for node in row)
    return f"{busy}/{idle}/{len(row) - busy - idle}/{len(row)}"


def _cpu_counts(node: Node) -> str:
    if node.cpus is None:
        return "N/A"
    running = jobs.select([], states=("RUNNING", "COMPLETING"), hosts=[node.name])
    used = min(sum(map(fields.cpus, running)), node.cpus)
    return f"{used}/{node.cpus - used}/0/{node.cpus}"


_SUMS = (
    Field("D", "nodes", "NODES", len),
    Field("N", "nodelist", "NODELIST", lambda row: ",".join(node.name for node in row)),
    Field("F", "nodeaiot", "NODES(A/I/O/T)", _counts),
    Field("A", "nodeai", "NODES(A/I)", lambda row: _counts(row).rsplit("/", 2)[0]),
)
_FIELDS = (
    *_SUMS,
    Field("P", "partition", "PARTITION", lambda _: f"{fields.PARTITION}*"),
    Field("R", "partitionname", "PARTITION", lambda _: fields.PARTITION),
    Field("a", "available", "AVAIL", lambda _: "up"),
    Field("l", "time", "TIMELIMIT", lambda _: "infinite"),
    Field("L", "defaulttime", "DEFAULTTIME", lambda _: "n/a"),
    Field("s", "size", "JOB_SIZE", lambda _: 1),
    Field("r", "root", "ROOT", lambda _: "no"),
    Field("h", "oversubscribe", "OVERSUBSCRIBE", lambda _: "NO"),
    Field("g", "groups", "GROUPS", lambda _: "all"),
    Field("f", "features", "AVAIL_FEATURES", lambda _: "(null)"),
    Field("n", "nodehost", "HOSTNAMES", _alike(lambda node: node.name)),
    Field("o", "nodeaddr", "NODE_ADDR", _alike(lambda node: node.name)),
    Field("T", "statelong", "STATE", _alike(lambda node: node.state)),
    Field("t", "statecompact", "STATE", _alike(lambda node: nodes.SHORT_STATES[node.state])),
    Field("E", "reason", "REASON", _alike(lambda node: node.reason or "none")),
    Field("G", "gres", "GRES", _alike(lambda node: f"gpu:{node.gpus}")),
    Field("", "gresused", "GRES_USED", _alike(lambda node: f"gpu:{node.gpus_used}")),
    Field("c", "cpus", "CPUS", _alike(lambda node: node.cpus or "N/A")),
    Field("C", "cpusstate", "CPUS(A/I/O/T)", _alike(_cpu_counts)),
    Field("m", "memory", "MEMORY", _alike(lambda node: node.megabytes or "N/A")),
    Field("e", "freemem", "FREE_MEM", _alike(lambda node: node.free_megabytes or "N/A")),
)


def main(words: list[str]) -> int:
    given = Arguments(words, _USAGE, _OPTIONS, ignored="partition,p=", refused=_REFUSED)
    given.take_no_words()
    found = [node for node in nodes.of_lab() if _is_wanted(node, given)]
    table = _columns(given, max([8, *(len(node.name) for node in found)]) + 1)
    rows: dict[object, list[Node]] = {}
    for node in found:
        shown = tuple(each.field.value([node]) for each in table if each.field not in _SUMS)
        rows.setdefault(node.name if given.has("Node") else shown, []).append(node)
    if given.has("long") and not given.has("noheader"):
        print(time.ctime())
    columns.print_table(table, rows.values(), header=not given.has("noheader"))
    return 0


def _is_wanted(node: Node, given: Arguments) -> bool:
    states = {word.lower() for word in given.listed("states")}
    return (
        node.name in (given.listed("nodes") or [node.name])
        and (not states or bool(states & {"all", node.state, nodes.SHORT_STATES[node.state]}))
        and (node.reason is not None or not given.has("list-reasons"))
        and not given.has("responding" if node.state == "down" else "dead")
    )


def _columns(given: Arguments, name_width: int) -> list[Column]:
    if given.has("Format"):
        return columns.by_names(given.listed("Format"), _FIELDS)
    if given.has("list-reasons", "summarize"):
        usual = _SUMMARY if given.has("summarize") else _REASONS
    elif given.has("Node"):
        usual = _LONG_NODES if given.has("long") else _NODES
    else:
        usual = _LONG if given.has("long") else os.environ.get("SINFO_FORMAT") or _PLAIN
    return columns.by_letters(
        (given.last("format") or usual).replace("%#", f"%{name_width}"), _FIELDS
    )
