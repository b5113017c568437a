"""`gpud selftest` checks this box's real cards."""

from collections import Counter
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

import typer

from gpud.cli import options
from gpud.cli.output import console
from gpud.cli.output.table import wrap
from gpud.model.errors import BadInput
from gpud.model.formats.quantities import format_ids

if TYPE_CHECKING:
    from gpud.selftest.results import Result

_COLOURS = {"passed": "green", "skipped": "yellow", "failed": "red"}
_INDENT = " " * 19


def selftest(
    cut: Annotated[
        bool, typer.Option("--cut", help="Also make, use and remove a MIG slice.")
    ] = False,
    pause: Annotated[
        bool,
        typer.Option("--pause", help="Test only whether a job can be moved out to host memory."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Check the free cards with small real jobs (admin).

    It takes about a minute, needs only the driver, and changes no setting of a card. The exit
    status is 0 if something was checked and nothing failed.

    No --pausable job is moved out of its card until --pause has passed on this driver and this
    model of card. That test needs an empty box, and other jobs wait while it runs.

    \b
    Examples:
      sudo gpud selftest
      sudo gpud selftest --cut --json
      sudo gpud selftest --pause
    """
    from gpud.selftest.jobs import AdminClient
    from gpud.selftest.run import Selftest

    if cut and pause:
        raise BadInput("--cut and --pause are separate tests: run one after the other")
    client = AdminClient()
    test = Selftest(client)
    results: list[Result] = []
    if not as_json:
        doing = (
            "Moving a small job out and back"
            if pause
            else "Checking the free cards with small jobs"
        )
        console.say(f"{doing}. This takes about a minute.")
    for result in test.run_pause() if pause else test.run(cut=cut):
        new_place = not results or results[-1].where != result.where
        if not as_json:
            repeated = not new_place and result.detail == results[-1].detail
            shown = replace(result, detail="for the same reason") if repeated else result
            _print(shown, new_place=new_place)
        results.append(result)
    counts = Counter(result.status for result in results)
    passed = counts["passed"] > 0 and not counts["failed"]
    if pause:
        passed = passed and any((it.check, it.status) == ("result", "passed") for it in results)
    elif counts["passed"] or counts["failed"]:
        client.save_selftest(results, passed=passed)
    if as_json:
        checks = [asdict(result) for result in results]
        console.print_json({"passed": passed, "driver": test.status["driver"], "checks": checks})
    else:
        tally = ", ".join(f"{counts[name]} {name}" for name in ("passed", "failed", "skipped"))
        nothing = "" if counts["passed"] or counts["failed"] else " Nothing could be checked."
        print(f"\nDriver {test.status['driver']}: {tally}.{nothing}")
        if pause:
            on = [card["index"] for card in client.status()["moving"]["cards"] if card["on"]]
            print(f"Moving jobs out is {f'on for card {format_ids(on)}' if on else 'off'}.")
    raise typer.Exit(0 if passed else 1)


def _print(result: "Result", *, new_place: bool) -> None:
    if new_place:
        print(console.paint(result.where[0].upper() + result.where[1:], "bold"))
    paragraphs = filter(None, (result.detail, result.fix and f"Fix: {result.fix}"))
    lines = [line for text in paragraphs for line in wrap(text, len(_INDENT))]
    status = console.paint(f"{result.status:<8}", _COLOURS[result.status])
    print(f"  {status}{result.check:<8}", f"\n{_INDENT}".join(lines), flush=True)
