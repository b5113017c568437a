import pytest

from gpud.cli.launch.slurm import getopt
from gpud.model.errors import BadInput

TABLE = getopt.table("name,J= hold,H nice=? nodes= time,t= time-min=")


@pytest.mark.parametrize(
    ("line", "options", "rest"),
    [
        ("--name a --na=b -Jc -HJ d", ["name a", "name b", "name c", "hold None", "name d"], ""),
        ("--time 1 --time-m 2", ["time 1", "time-min 2"], ""),
        ("--nice 5 --hold", ["nice None"], "5 --hold"),
        ("-t -1 -- -H", ["time -1"], "-H"),
    ],
)
def test_options_are_read_as_by_getopt_long(line, options, rest):
    found, others = getopt.read(line.split(), TABLE)
    assert ([f"{name} {value}" for name, value in found], " ".join(others)) == (options, rest)


def test_options_can_be_allowed_after_other_words():
    assert getopt.read(["1", "-H", "2"], TABLE, permute=True) == ([("hold", None)], ["1", "2"])


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--n", "--n could be any of --name, --nice, --nodes"),
        ("--x=1", "no option --x"),
        ("-Hx", "no option -x"),
        ("--hold=1", "--hold takes no value"),
        ("-J", "--name needs a value"),
    ],
)
def test_a_bad_option_is_named(word, message):
    with pytest.raises(BadInput, match=message):
        getopt.read([word], TABLE)
