"""The recipes of docs/slurm.md for launchers are run as they are written there."""

import ast
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slurm_clients

PAGE = Path(__file__).parents[2] / "docs/slurm.md"


def blocks(heading):
    section = PAGE.read_text().split(f"\n### {heading}\n")[1].split("\n##")[0]
    return re.findall(r"(?s)```\w*\n(.*?)```", section)


def ended(box):
    return [box.finished(job["id"]) for job in box.client.queue(states="all")]


def test_hydra(slurm, box):
    (box.work / "train.py").write_text(
        "import os, hydra\n"
        "@hydra.main(version_base=None, config_path='.', config_name='config')\n"
        "def main(config):\n"
        "    open(f'{config.lr}.out', 'w').write(os.environ['GPUD_GPU_UUIDS'])\n"
        "main()\n"
    )
    (box.work / "config.yaml").write_text("lr: 1\n")
    slurm.run(blocks("Hydra")[0])
    assert [(job["state"], job["request"]["gpus"]) for job in ended(box)] == [("succeeded", 1)] * 3
    for lr in ("0.1", "0.01", "0.001"):
        assert (box.work / f"{lr}.out").read_text().startswith("GPU-simulated")


def test_snakemake(slurm, box):
    rules, command = blocks("Snakemake")
    (box.work / "Snakefile").write_text(rules)
    (box.work / "train.py").write_text("import os; print(os.environ['GPUD_GPU_UUIDS'])")
    slurm.run(command)
    jobs = ended(box)
    assert [(job["state"], job["request"]["gpus"]) for job in jobs] == [("succeeded", 1)] * 2
    results = [path.read_text().strip() for path in box.work.glob("results/*")]
    assert sorted(results) == sorted(job["gpus"][0]["uuid"] for job in jobs)


def test_snakemake_hears_of_a_step_that_fails_and_gives_it_no_card(slurm, box):
    (box.work / "Snakefile").write_text("rule broken:\n output: 'never'\n shell: 'exit 3'\n")
    assert "status is: 'FAILED'" in slurm.run(blocks("Snakemake")[1], status=1).stderr
    assert [(job["state"], job["request"]["gpus"]) for job in ended(box)] == [("failed", 0)]


def test_submitit(slurm, box):
    (box.work / "launch.py").write_text(blocks("submitit")[0])
    results = ast.literal_eval(slurm.run("python launch.py").stdout)
    assert results == [
        (lr, str(job["gpus"][0]["index"]))
        for lr, job in zip((0.1, 0.01, 0.001), ended(box), strict=True)
    ]
