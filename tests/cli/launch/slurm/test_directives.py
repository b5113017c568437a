import pytest

from gpud.cli.launch.slurm.directives import read_directives
from gpud.model.errors import BadInput


def read(lines, *, forgiving):
    found = read_directives(f"#!/bin/sh\n\n{lines}\n##SBATCH -c 7\ntrue", forgiving=forgiving)
    return [(option.name, option.value) for option in found.flags], found.ignored


# Slurm 22.05's sbatch reads each of these in the same way.
@pytest.mark.parametrize("forgiving", [False, True])
@pytest.mark.parametrize(
    ("lines", "name"),
    [
        ("#SBATCH -J a#b", "a"),
        ("#SBATCH -J a # it's a name", "a"),
        ("#SBATCH --job=\"a #\"'b c'd", "a #b cd"),
        (r"#SBATCH -J 'a\'b'\ \#", "a'b #"),
        ("#SBATCH-Ja", "a"),
        ("#SBATCH\t-J\n  # comment\n#SBATCH a", "a"),
        ("#SLURM -J a", "a"),
        ('#SBATCH -J a "" -c 1', "a"),
    ],
)
def test_a_line_is_read_as_slurm_reads_it(lines, name, forgiving):
    assert read(lines, forgiving=forgiving) == ([("job-name", name)], [])


@pytest.mark.parametrize("lines", ["set -e\n#SBATCH --gpus=2", " #SBATCH --gpus='2"])
def test_an_indented_or_late_line_is_named_as_ignored(lines):
    options, ignored = read(lines, forgiving=False)
    assert (options, ignored) == ([], ["--gpus (indented, or after the first command)"])


@pytest.mark.parametrize("forgiving", [False, True])
@pytest.mark.parametrize("line", ["gpus=2", "-J 'x", '-J x"', "-J a b"])
def test_a_bad_line_is_refused_with_its_number(line, forgiving):
    with pytest.raises(BadInput, match="line 3: "):
        read(f"#SBATCH {line}", forgiving=forgiving)


@pytest.mark.parametrize(
    ("lines", "options", "ignored"),
    [
        ("#SBATCH --time= 5 -o=x", [("time", "5"), ("output", "x")], []),
        ("#SBATCH --checkpoint 5", [], ["--checkpoint (there is no such option)"]),
        ("#SBATCH --exclusive user", [("exclusive", None)], ["'user' after --exclusive"]),
        ("#SBATCH --requeue=1", [], ["--requeue (--requeue takes no value)"]),
        ("#SBATCH: a heading", [], []),
        ("#SBATCH -p\n#SBATCH -t 5", [("partition", ""), ("time", "5")], []),
    ],
)
def test_only_gpud_submit_forgives_what_slurm_refuses(lines, options, ignored):
    assert read(lines, forgiving=True) == (options, ignored)
    with pytest.raises(BadInput):
        read(lines, forgiving=False)
