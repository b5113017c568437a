import pytest

from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.launch.slurm import getopt, known, options
from gpud.model.errors import BadInput
from gpud.model.request import Request


def taken(*sources):
    found = options.SlurmOptions()
    for source in sources:
        found.outrank()
        for option in getopt.read(source.split(), known.SBATCH)[0]:
            found.take(*option)
    return found


@pytest.mark.parametrize(
    ("line", "tasks", "asked"),
    [
        ("--gres=gpu:2 --mem=4000 -t 0", 1, Request(2, mem="4000M")),
        ("--gres gpu --mem=0 -t UNLIMITED", 1, Request(1)),
        ("--gres=tmp:9G,gpu:v100:4,VRAM:24G", 1, Request(4, gpu_mem="24G")),
        ("-G 1 --gres=gpumem:20g", 1, Request(1, gpu_mem="20G")),
        ("--gres=gpu:1,VramPerGpu:80G", 1, Request(1, gpu_mem="80G")),
        ("--gpus=a100_1g.10gb", 1, Request(1, mig="1g.10gb")),
        ("-G 1 --gres=none", 1, Request(0)),
        ("-n2 -c4 --gpus-per-task=2 --mem-per-cpu=1G", 2, Request(4, cpus=8, mem="8G")),
        ("--ntasks-per-node=2 --gpus-per-task=1 --gpus-per-node=4", 2, Request(4)),
        ("-G2 --cpus-per-gpu=3 --mem-per-gpu=5G", 1, Request(2, cpus=6, mem="10G")),
        ("-G2 --ntasks-per-gpu=2 -c1", 4, Request(2, cpus=4)),
        ("-n3 --ntasks-per-gpu=2", 3, Request(2)),
        ("-n2 --tres-per-task=cpu=3,gres/gpu=1", 2, Request(2, cpus=6)),
        ("-n4 -G1 --mem-per-cpu=1G -N 1-2", 4, Request(1, mem="4G")),
        ("-n4 -G0", 4, Request(0, cpus=4)),
        ("--mem=3G --mem-per-cpu=1G --mincpus=2", 1, Request(cpus=2, mem="3G")),
    ],
)
def test_the_request_is_for_all_tasks_together(line, tasks, asked):
    found = taken(line)
    assert (found.tasks, found.resources(usual_gpus=1).to_request()) == (tasks, asked)


def test_the_command_line_replaces_a_scripts_other_way_to_ask():
    found = taken("-G2 --mem=9G -c 1", "--mem-per-cpu=1G --cpus-per-gpu=2")
    assert found.resources().to_request() == Request(2, cpus=4, mem="4G")


def test_typed_flags_win_and_are_what_is_multiplied():
    flags = taken("-G4 --mem-per-gpu=1G --cpus-per-gpu=2").resources(RequestFlags(gpus=2))
    assert flags.to_request() == Request(2, cpus=4, mem="2G")


def test_mail_types_add_up():
    found = taken("--mail-type=begin --mail-type=FAIL,TIME_LIMIT_80")
    assert (found.events, found.ignored) == (("started", "failed"), ["--mail-type=TIME_LIMIT_80"])


@pytest.mark.parametrize(
    "option",
    [
        *("--nodes=2", "--gres=shard:1", "--deadline=now", "--reservation=a", "--input=f"),
        *("--signal=KILL", "--cpus-per-task=0", "--gpus=a:b", "--time=1:2:3:4", "--open-mode=x"),
        *("--ntasks=9999", "--output=", "--array=1%x", "--nice=x", "--tres-per-task=license/a=1"),
    ],
)
def test_a_refusal_names_the_option(option):
    with pytest.raises(BadInput, match=f"^{option.partition('=')[0]}: "):
        taken(option)


def test_no_option_is_dropped_without_a_decision():
    read_by_name = {"help", "usage", "version", "parsable", "quiet", "wait", "wrap", "test-only"}
    obeyed = {*options._FIELDS, *options._READERS, *read_by_name, "hold", "ignore-pbs"}
    groups = (obeyed, known.IGNORED, known.HARMLESS, known.REFUSED)
    assert sorted(name for group in groups for name in group) == sorted(known.SBATCH.values)
