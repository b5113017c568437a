from tests.harness.box import gated
from tests.harness.loans import SHARE, is_frozen
from tests.harness.waiting import until


def test_another_box_sees_a_loan_and_its_cancel_waits_for_the_borrower(people, lab):
    (office,), (colo,) = lab.start("office"), lab.start("colo", accepts=True)
    lender = colo.send(people.a, "--pausable", "sh", "-c", gated("lender"))
    colo.pid_of("lender")
    # The other box knows this only from the memory in use that this one reports.
    until(lambda: office.show(lender)["lending"] == {"rate": 0.75, "why_not": None})
    quick = colo.hold("quick", **SHARE)
    colo.pid_of("quick")
    until(lambda: office.state_of(quick) == "running")
    assert office.show(lender)["loan"] == colo.show(lender)["loan"]

    office.gpud("cancel", str(lender), user=people.a)
    until(lambda: "cancelled" in (colo.show(lender)["reason"] or ""))
    assert (office.state_of(lender), is_frozen(colo)) == ("paused", True)
    colo.let_go("quick")
    assert office.finished(lender)["state"] == "cancelled"
