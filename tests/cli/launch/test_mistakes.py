"""A likely mistake gets a warning, and a right command gets none."""

import os
import shlex
import subprocess
import sys

import pytest

from gpud.cli import flags
from gpud.cli.launch import invocation
from gpud.cli.launch.batch import BatchFlags
from gpud.cli.launch.mistakes import find_mistakes
from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.options import Command


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(invocation, "_check_program", lambda *_: None)
    monkeypatch.setattr(invocation, "environment", lambda: {b"SHELL": b"/bin/sh"})
    (tmp_path / "src").mkdir()
    files = {
        "train.py": "",
        "src/eval.py": "",
        "good.sh": "cd src\npython eval.py {seed}\n",
        "bad.sh": "#!/bin/bash\n#SBATCH -G 1\nset -e\nN=3\nmodule load cuda\n\npython trian.py\n",
        "good.txt": "python train.py --seed 1\ncd src && python eval.py\n",
        "bad.txt": "python train.py --seed {task}\npython trian.py\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)


def warnings(line):
    def verb(resources: RequestFlags, batch: BatchFlags, command: Command = None):
        sweep, script = batch.to_sweep(), invocation.script_in(command)
        program = invocation.prepare(command, batch.shell_line, sweep, script)
        return list(find_mistakes(program, sweep, batch, script))

    return flags.call(verb, flags.read(verb, shlex.split(line)))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--grid seed=0-9 python train.py {seed}", "use --array 0-9 with {task}"),
        ("--grid seed=1..5 python train.py {seed}", "takes 1..5 as one value"),
        ("--grid 'seed={0..9}' python train.py {seed}", "use --array 0-9"),
        ("--grid seed=1,2,5-9 python train.py {seed}", "takes 5-9 as one value"),
        ("--grid 'seed=1 2 3' python train.py {seed}", "as in seed=1,2."),
        ("--grid seed=1 seed=2 python train.py {seed}", "in one word with no braces"),
        ("--grid 'layers=[1,2],[3,4]' python train.py {layers}", r"'layers=[1\,2],[3\,4]'"),
        ("--grid 'lr=[0.1,0.01]' python train.py {lr}", "needs nothing around it"),
        ("--grid lr=1,2 python train.py", "The command has no {lr}"),
        ("--array 50 python train.py {task}", "write 0-49"),
        ("python train.py --seed {seed}", "add --grid seed=A,B"),
        ("python train.py --out runs/{seed}", "Nothing fills in {seed}"),
        ("python train.py --batch-size {batch_size}", "Nothing fills in {batch_size}"),
        ("--grid lr=1,2 python train.py lr={lr} model.depth={depth}", "{depth}"),
        ("--grid lr=1,2 python train.py --out runs/{lr}-{wd}", "{wd}"),
        ("--grid lr=1,2 python train.py --lr {lr} --seed {task}", "add --array"),
        ("--array 0-3 SEED={seed} python train.py", "{seed}"),
        ("--array 0-3 -c 'python train.py --out $SCRATCH/${USER}/{seed} | tee x'", "{seed}"),
        ("--array 0-3 --name run-{seed} python train.py", "{seed}"),
        ("--output {task}.log python train.py", "add --array"),
        ("python trian.py", "no file 'trian.py' for the job to run. Did you mean 'train.py'?"),
        ("A=1 python3.11 -u -W ignore src/evl.py --lr 1", "Did you mean 'src/eval.py'?"),
        ("torchrun --nproc-per-node 2 trian.py", "'trian.py'"),
        ("python -m torch.distributed.run --standalone trian.py", "'trian.py'"),
        ("accelerate launch --config_file a.yaml trian.py", "'trian.py'"),
        ("uv run trian.py", "'trian.py'"),
        ("timeout 2h conda run -n ml --no-capture-output python trian.py", "'trian.py'"),
        ("bash missing.sh", "'missing.sh'"),
        ("-c 'source .venv/bin/activate && cd src && python train.py'", "'src/train.py'"),
        ("--grid s=train,test python {s}.py", "'test.py'"),
        ("bad.sh", "'trian.py'"),
        ("python train.py --time 1d --requeue", "--requeue comes after the command"),
        ("python train.py --gpu-mem=8G", "--gpu-mem comes after the command"),
    ],
)
def test_a_mistake_gets_one_warning(line, said):
    (warning,) = warnings(line)
    assert said in warning


def test_the_lines_of_a_file_are_checked_too():
    unfilled, missing = warnings("--from bad.txt")
    assert "write each job's value in its own line" in unfilled
    assert "'trian.py'" in missing


def test_a_large_sweep_gets_only_a_few_warnings():
    assert len(warnings("--array 0-9999 python {task}.py")) == 3


RIGHT_COMMANDS = r"""
awk '{print}' log
-c 'cat log | awk "{print}" | jq {name} | xargs -I{f} echo {f}'
jq -r '{loss,acc}' a.json
find . -name '*.pt' -exec rm {} +
python train.py '+model={depth:3}' 'a=[1,2]' 'hydra.run.dir=out/${now:%Y}/${seed}' 'b=${lr}'
python -c 'seed = 1; print(f"{seed}")'
-c 'python -c "for seed in (1, 2): print(f\"{seed}\")"'
-c 'echo ${seed} "${HOME}/x" {a,b} {1..3} {a..z}; { true; }'
python train.py --config '{"lr": 0.1}' --more '{"a":{"seed":1}}' --empty {}
python train.py --prompt 'Q: {question}' --prompt-template {question} --text 'Hi {name}'
python train.py --data data/{split}.json --shards 'x-{000..123}.tar' --save model-{epoch}.pt
nsys profile -o 'report_%q{RANK}' python train.py
curl -w %{http_code} localhost
git log @{u}
python train.py --gpus 2 --time 3 --gpu-memory-utilization 0.9
gpud submit --array 0-3 true
docker ps --format {{Name}}
snakemake --cluster {threads}
-c 'python train.py && python made_by_train.py'
-c 'git clone x && cd x && python setup.py'
-c 'source env.sh; python elsewhere.py'
-c 'cd "$WORK" && python elsewhere.py'
-c 'cd ~/code; python elsewhere.py'
-c 'python $SCRIPT'
-c 'python 2>/dev/null < train.py'
-c 'cat > a.py <<END'
-c "echo 'unclosed"
python -m package.train missing.py
python -
python src
python train.py --save new.py
torchrun --nproc-per-node 2 -m package.train
uv run --directory other python elsewhere.py
uv run --python python3.12 pytest
uv run https://example.com/a.py
uv run ray job submit -- python elsewhere.py
env -C src python eval.py
ssh other python elsewhere.py
timeout 1h kubectl exec pod -- python elsewhere.py
docker run --rm image python /work/elsewhere.py
bash -o pipefail -c true
--after 3 python made_by_job_3.py
--after-any 3 python made_by_job_3.py
--host other python /scratch/elsewhere.py
good.sh
--from good.txt --output {task}.log
"""
RIGHT_GRIDS = r"""
lr=1e-3,1e-4
lr=-1,-2
lr=0-99,100-199
lr=1,5,1-5
lr=0-5,all
lr=2024-01
lr=16:9
'lr=[1\,2],[3\,4]'
'lr=f(x),g(x)'
'lr=a cat,a dog'
"""


@pytest.mark.parametrize("line", RIGHT_COMMANDS.strip().splitlines())
def test_a_right_command_gets_no_warning(line):
    assert warnings(line) == []
    if "--from" not in line and "{split}" not in line:
        assert warnings(f"--array 0-3 {line}") == []


@pytest.mark.parametrize("grid", RIGHT_GRIDS.strip().splitlines())
def test_a_right_grid_gets_no_warning(grid):
    assert warnings(f"--grid {grid} --output {{lr}}-{{task}}.log python train.py {{lr}}") == []


def test_warnings_follow_the_id_and_a_dry_run_shows_the_first_commands(daemon):
    daemon.client.drain()
    done = daemon.gpud("submit", "--grid", "seed=0-9", "echo", "{seed}")
    assert done.stdout == "1\n"
    assert "which makes one job" in done.stderr
    assert "If that is a mistake, run `gpud cancel 1`." in done.stderr

    sweep = "--dry-run --grid lr=1,2 --array 0-9 --output all.log SEED={task} echo {lr}"
    done = daemon.gpud("submit", *sweep.split())
    assert done.stderr.startswith("This would be 20 jobs:\n  SEED=0 echo 1\n  SEED=1 echo 1\n")
    assert "The 20 jobs share 1 log" in done.stderr
    assert ("gpud cancel" in done.stderr, len(daemon.client.queue())) == (False, 1)


def test_a_plain_submit_imports_none_of_the_checks(box):
    command = [sys.executable, "-X", "importtime", "-m", "gpud", "submit", "python", "train.py"]
    done = subprocess.run(command, env=box.env, cwd=os.getcwd(), capture_output=True, text=True)
    assert "gpud.cli.launch.mistakes" in done.stderr
    assert "gpud.cli.launch.mistakes." not in done.stderr
    assert "log_check" not in done.stderr
