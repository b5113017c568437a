def test_wait_exits_as_the_first_job_that_did_not_exit_0(lab):
    for line in ("true", "exit 3", "kill -TERM $$"):
        lab.submit(line)
    lab.submit("sleep 99", time_limit=0.1)
    lab.started(lab.hold("a", gpus=2))
    lab.client.cancel([lab.submit()])
    for ids, status in [("1", 0), ("1-3", 3), ("3", 143), ("4", 124), ("6", 125), ("5-7", 125)]:
        lab.gpud("wait", ids, status=status)


def test_cancel_takes_ranges_and_reports_each_group(lab):
    lab.finished(lab.submit())
    lab.submit("trap '' TERM; echo $$ > a.pid; sleep 99", gpus=2)
    lab.pid_of("a")
    waiting = [lab.submit() for _ in range(3)]
    assert "no job 6-9" in lab.gpud("cancel", "3-9", status=1).stderr
    assert lab.state_of(3) == "pending"
    said = lab.gpud("cancel", "1-4").stderr
    assert said == "Already ended: 1. Stopping: 2. Cancelled: 3-4.\n"
    lab.gpud("cancel", "--all")
    assert {lab.state_of(job) for job in waiting} == {"cancelled"}
    assert "either ids" in lab.gpud("cancel", status=2).stderr
