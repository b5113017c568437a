from tests.harness.waiting import until


def test_a_cancel_of_several_batches_of_jobs_and_offers_reaches_the_whole_lab(people, lab):
    (office,), (colo,) = lab.start("office"), lab.start("colo", accepts=True)
    office.client.drain()
    colo.client.drain()
    office.send(people.a, "--array", "1-600", "true")
    office.send(people.a, "--host", "any", "--array", "1-10", "true")
    assert "Cancelled: jobs 1-610." in office.gpud("cancel", "--all", user=people.a).stderr
    until(lambda: not colo.client.queue())
    assert lab.sql("SELECT state, count(*) FROM jobs GROUP BY state") == [("cancelled", 610)]
