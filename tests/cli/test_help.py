import re

import pytest
from typer.testing import CliRunner

from gpud.cli import app, verbs


def help_text(*verb):
    return CliRunner().invoke(app.build(), [*verb, "--help"], terminal_width=80).output


def groups(*verb):
    """Return the commands or options in each group of a help page, in order."""
    sections = re.findall(r"(?m)^(\S.*):\n((?:  .*\n)+)", help_text(*verb))
    return {title: re.findall(r"(?m)^  ([\w-]+)", body) for title, body in sections}


def test_the_main_help_lists_each_verb_once_in_groups_with_the_everyday_ones_first():
    *commands, (last, _) = groups().items()
    everyday = ["submit", "run", "status", "queue", "logs", "cancel"]
    assert (commands[0], last) == (("Everyday commands", everyday), "Options")
    assert [verb for _, group in commands for verb in group] == list(verbs.VERBS)
    assert all("admins" in title for title, group in commands if {"install", "drain"} & {*group})
    assert max(map(len, help_text().splitlines())) <= 80


@pytest.mark.parametrize("verb", ["submit", "run", "reserve", "kernel"])
def test_the_everyday_options_come_first_and_the_rest_are_in_groups(verb):
    everyday, cards, limits, *_ = groups(verb).values()
    assert (everyday[:3], "--name" in everyday) == (["--gpus", "--gpu-mem", "--time"], True)
    assert (cards[:2], limits) == (["--model", "--card"], ["--cpus", "--mem"])


def test_the_options_of_a_batch_job_are_grouped_by_subject():
    assert list(groups("submit").values())[3:] == [
        ["--array", "--grid", "--from", "--at-once", "--fail-fast"],
        ["--after", "--after-any", "--start", "--priority"],
        ["--retries", "--service"],
        ["--preemptible", "--signal", "--grace", "--warn", "--requeue"],
    ]


@pytest.mark.parametrize("verb", verbs.VERBS)
def test_every_verb_has_help_with_an_example_that_fits(verb):
    text = help_text(verb)
    assert f"gpud {verb}" in text.partition("Example")[2]
    assert max(map(len, text.splitlines())) <= 80


def test_the_shell_completes_verbs_flags_and_ones_own_ids(daemon):
    def complete(line):
        env = {
            "_GPUD_COMPLETE": "complete_bash",
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
        }
        return daemon.gpud(env=env).stdout.split()

    daemon.hold("a")
    assert complete("gpud re") == ["rerun", "reserve", "release", "report", "replay", "restore"]
    assert complete("gpud submit --gpu") == ["--gpus", "--gpu-mem"]
    assert complete("gpud cancel ") == ["1"]


def test_a_mistyped_verb_gets_a_suggestion(box):
    assert "'submit'" in box.gpud("sumbit", status=2).stderr


def test_a_change_has_no_default_number_of_cards():
    assert "The default is 1" in help_text("submit")
    assert "default" not in help_text("edit")
