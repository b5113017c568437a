import os
from dataclasses import replace

from gpud.model.formats.quantities import MIB
from tests.harness.build import job


async def test_the_file_of_a_job_that_has_ended_is_measured_and_not_cut(inside, tmp_path):
    """Its path is watched for as long as its disk is nearly full, and may have a new use."""
    settings, care = inside.daemon.settings, inside.daemon.log_care
    settings.replace(replace(settings.current, jobs=replace(settings.current.jobs, max_log=MIB)))
    (reused := tmp_path / "out").write_bytes(whole := b"x" * 2 * MIB)
    await care._check(os.geteuid(), {str(reused): job(1)})
    assert str(reused) in care._readings[os.geteuid()]
    assert reused.read_bytes() == whole
