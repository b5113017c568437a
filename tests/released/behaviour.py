"""The promised names that are values and not fields: codes, statuses, headers and variables."""

import ast
import http.client
import json
import signal
import socket
from contextlib import closing, suppress
from pathlib import Path

import gpud
from gpud.api import calls
from gpud.client.failures import causes
from gpud.gpus import nvml_worker
from gpud.model import errors
from gpud.model.formats.quantities import DAY, GIB
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import REQUEUED
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import State
from gpud.model.options import Options
from gpud.model.planning.action import PAUSING
from gpud.model.sweep import Spread
from tests.harness import build
from tests.harness.planning import why
from tests.harness.waiting import until

# The first argument of these is a reason code.
_CODE_TAKERS = ("Reason", "_Demand")


def reason_codes():
    """Most are literals in the source. The ones that the code puts together are provoked."""
    for path in Path(gpud.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            takes_code = isinstance(node, ast.Call) and getattr(node.func, "id", "") in _CODE_TAKERS
            if takes_code and node.args and isinstance(node.args[0], ast.Constant):
                yield f"reason {node.args[0].value}"
            if isinstance(node, ast.Dict):
                entries = zip(node.keys, node.values, strict=True)
                codes = (
                    code for key, code in entries if getattr(key, "value", "") == "reason_code"
                )
                yield from (f"reason {it.value}" for it in codes if isinstance(it, ast.Constant))
    lost = lifecycle.finish(build.running(build.job(1)), Outcome(0, cause="pause_failed"))
    yield from (f"reason {code}" for code in (PAUSING, REQUEUED, lost.ending.reason.code))
    faults = (*nvml_worker._DRIVER_FAULTS.values(), nvml_worker._TOO_OLD)
    yield from (f"reason {code}" for code, _ in faults)
    cards = build.cards(1)
    endless = build.running(build.job(9, cpus=16, mem=64 * GIB), cards[0])
    for job, *others in (
        (build.booking(1, DAY, cards),),
        (build.booking(1, DAY, cards), endless),
        (build.job(1, cpus=1), endless),
        (build.job(1, mem=GIB), endless),
    ):
        yield f"reason {why(job, cards, *others).code}"


def job_states():
    return (f"state {state}" for state in State)


def failure_causes():
    public = (it for name, it in vars(causes).items() if name.isupper() and name[0] != "_")
    return (f"cause {it}" for it in public if isinstance(it, str))


def _request(box, method, path, body=None):
    with closing(http.client.HTTPConnection("gpud")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(box.socket))
        connection.request(method, path, body and json.dumps(body))
        answer = connection.getresponse()
        return answer.status, dict(answer.getheaders()), json.load(answer)


def error_codes(box):
    kinds = (kind for kind in vars(errors).values() if isinstance(kind, type))
    yield from (f"error {kind.__name__} {kind.code}" for kind in kinds)
    yield from (f"http {status} {kind.code}" for kind, status in calls._STATUS.items())
    too_many = {"key": "12345678", "kind": "job", "request": {}, "command": ["true"]}
    too_many |= {"context": {"cwd": "/", "env": {}, "umask": 0}}
    too_many |= {"sweep": {"array": list(range(20_001))}}
    for request in (
        ("POST", "/v1/cancel", {"ids": "x"}),
        ("GET", "/v1/jobs/999999"),
        ("POST", f"/v1/jobs/{box.submit()}/release"),
        ("POST", "/v1/jobs", too_many),
    ):
        status, _, answer = _request(box, *request)
        yield f"http {status} {answer['error']['code']}"


def failed_starts(box):
    for command, cwd in ((["./missing"], box.work), (["true"], "/missing")):
        job = box.client.submit(command, cwd=cwd, env=box.env)["id"]
        yield f"reason {box.finished(job)['reason_code']}"


def exit_statuses(box):
    (box.work / "locked").touch()
    box.client.cancel([never_started := box.submit(options=Options(after=((box.hold("x"),) * 2,)))])
    for meaning, words in {
        "done": "status",
        "refused": "show 999999",
        "bad usage": "submit --gpus many true",
        "the job's own": f"wait {box.submit('exit 7')}",
        "killed by SIGKILL": f"wait {box.submit('kill -9 $$')}",
        "time limit": f"logs -f {box.submit('sleep 99', time_limit=0.1)}",
        "not executable": "run ./locked",
        "no such program": "run ./missing",
        "never started": f"wait {never_started}",
        "refused, for a command that follows a job": "wait 999999",
    }.items():
        yield f"exit {box.gpud(*words.split(), status=None).returncode} {meaning}"
    box.let_go("x")


def fields_of_one_answer(box):
    submitted = box.client.submit(["true"], env=box.env, cwd=box.work)
    shown = box.finished(submitted["id"])
    for verb, answer in (("submit", submitted), ("cancel", box.client.cancel([shown["id"]])[0])):
        yield from (f"json {verb} .{name}" for name in answer.keys() - shown.keys())


def job_variables(box):
    """Of a task of an array that has a share of a card, and of a script written for Slurm."""
    (box.work / "job.sh").write_text("#!/bin/sh\n#SBATCH --array=3\n#SBATCH -c 1\nenv -0\n")
    job = box.gpud("submit", "--shared", "--gpu-mem", "1G", "job.sh").stdout.partition("-")[0]
    names = {entry.partition("=")[0] for entry in box.output(int(job)).split("\0")}
    return (f"variable {name}" for name in names - {*box.env, "", "PWD"})


def headers(member):
    """This cuts the box off from its lab."""
    member.submit("false", sweep=Spread((0, 1), at_once=1, fail_fast=1))
    until(member.client.notices)
    member.config.write_text("[")
    member.process.send_signal(signal.SIGHUP)
    until(lambda: member.client.status()["config_rejected"])
    member.wire.is_cut = True
    with suppress(errors.StorageError):
        member.submit()
    _, sent, _ = _request(member, "GET", "/v1/status")
    return (f"header {name}: {value}" for name, value in sent.items() if name.startswith("Gpud"))
