"""Each box of a lab has its own default for --mem, and tells the others of its disks."""

from tests.harness.waiting import until


def test_a_sent_job_gets_the_default_of_its_box_whose_disks_the_others_see(people, lab):
    lab.add("colo", accepts=True, limits={"default_mem": '"200M"'}).start()
    [office] = lab.start("office", limits={"default_mem": '"100M"'})
    job = office.send(people.a, "--host", "colo", "true")
    assert office.finished(job)["request"]["mem"] == 200 * 2**20
    [disk] = until(lambda: office.other("colo")["disks"])
    assert 0 < disk["free"] < disk["size"]
