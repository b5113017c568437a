import signal

from tests.harness.box import gated
from tests.harness.waiting import until


def test_someone_who_leaves_is_barred_and_their_jobs_are_cancelled_across_the_lab(people, lab):
    (office,), (colo,) = lab.start("office"), lab.start("colo", accepts=True)
    ann, name = people.a, people.a.pw_name
    running = colo.send(ann, "sh", "-c", gated("a"))
    waiting, offer = colo.send(ann, "true"), office.send(ann, "--host", "colo", "true")
    others = colo.send(people.b, "--start", "in 1d", "true")
    office.client.edit([waiting, offer], name="renamed")
    office.client.cancel([waiting], waiting=True, note="first")

    office.configure(**{f"users.{name}": {"max_gpus": 0}})
    office.process.send_signal(signal.SIGHUP)
    until(lambda: f"root reloaded the config, which changed [users.{name}]\n" in office.logged())
    assert "barred" in office.send(ann, "--host", "colo", "true", status=1)

    office.gpud("cancel", "--user", name, "--note", "you have left")
    until(lambda: office.state_of(running) == "cancelled")
    assert office.state_of(others) == "pending"
    renamed, left = ("edit", "root", "--name renamed"), ("cancel", "root", "you have left")
    expected = {
        running: [left],
        waiting: [renamed, ("cancel", "root", "first")],
        offer: [renamed, left],
    }
    for job_id, changes in expected.items():
        found = [(e["kind"], e["by"], e["detail"]) for e in office.show(job_id)["events"]]
        assert found == [("submit", name, None), *changes]

    # Each notice is on the box where the job was submitted.
    for box, job_id in ((colo, running), (office, offer)):
        until(lambda: f"root cancelled job {job_id} of {name}" in box.logged())  # noqa: B023
        shown = box.gpud("show", str(job_id), user=ann)
        assert "cancelled by root: you have left" in shown.stdout
        assert f"root cancelled your job {job_id}: you have left" in shown.stderr
    shown = office.gpud("show", str(running), user=people.b).stdout
    assert "cancelled by root" in shown
    assert "you have left" not in shown
