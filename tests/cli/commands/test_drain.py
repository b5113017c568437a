from gpud.model.formats.quantities import DAY
from gpud.model.options import Options, Preemption
from tests.harness.waiting import until


def said(box, *arguments, **options):
    done = box.gpud(*arguments, **options)
    return " ".join((done.stdout + done.stderr).split())


def test_a_window_is_seen_everywhere_outlasts_a_restart_and_can_be_withdrawn(daemon):
    daemon.finished(int(daemon.gpud("submit", "--gpus", "2", "true").stdout))  # It proves brief.
    late = daemon.hold("late", gpus=0)
    answer = said(daemon, "drain", "--at", "in 2h", "--until-reboot", "--note", "<b>driver")
    assert f"To wait, run `gpud wait {late}`" in answer
    assert f"Job {late} " in answer
    assert "may not end before the maintenance" in answer
    daemon.stop()
    daemon.start()
    answer = said(daemon, "submit", "--gpus", "2", "true")
    assert "<b>driver" in answer
    assert "The reboot may stop it" in answer
    waiting = daemon.reserve(time_limit=DAY)
    for arguments in (["status"], ["why", str(waiting)]):
        assert "until the box has rebooted (" in said(daemon, *arguments)
    assert "&lt;b&gt;driver" in daemon.get("/")
    assert daemon.show(waiting)["reason_code"] == "maintenance"
    assert "is withdrawn" in said(daemon, "undrain", "--window")
    assert [daemon.started(waiting)["state"], daemon.state_of(late)] == ["running"] * 2


def test_a_drain_of_the_box_names_and_holds_jobs_with_no_card(daemon):
    first, second = daemon.hold("first", gpus=0), daemon.hold("second")
    assert f"`gpud wait {first}-{second}`" in said(daemon, "drain")
    waiting = daemon.submit(gpus=0)
    assert daemon.show(waiting)["reason_code"] == "maintenance"
    assert "stay drained until `gpud undrain 0-1`" in said(daemon, "drain", "--until-reboot")
    assert "began at" in said(daemon, "doctor", status=None)
    daemon.client.undrain()
    assert daemon.finished(waiting)["state"] == "succeeded"


def test_stop_queues_again_the_jobs_that_allow_it(daemon):
    spare = daemon.hold("spare", options=Options(preemption=Preemption(grace=1)))
    retried = daemon.hold("retried", gpus=0, options=Options(retries=1))
    plain = daemon.hold("plain")
    daemon.client.drain(stop=True, note="fan")
    assert daemon.finished(plain)["reason_code"] == "maintenance"
    until(lambda: [daemon.state_of(spare), daemon.state_of(retried)] == ["pending"] * 2)


def test_the_booker_and_the_admin_are_told_what_a_far_booking_costs(daemon):
    cost = "keeps jobs with no --time off 1 of the box's 2 cards for the 20d"
    assert cost in said(daemon, "reserve", "--time", "1h", "--start", "in 481h")
    assert cost in said(daemon, "status")
