import pytest

from gpud.scheduling.logins import GRACE, LASTS, LoginFence, renewed

ANN, BOB = 1001, 1002
CARD = frozenset({"GPU-1"})


def step(before, now, *, deny=True, exempt=(), held=(), working=()):
    holdings = dict.fromkeys(held, CARD)
    return renewed(
        before, now, deny=deny, exempt=frozenset(exempt), held=holdings, working={*held, *working}
    )


def fenced(fence, now):
    return [uid for uid in (0, 120, ANN, BOB) if fence.applies_to(uid, now)]


ON = step(LoginFence(), 0)


def test_root_system_accounts_and_exempt_users_are_not_fenced():
    assert fenced(ON, 0) == [ANN, BOB]
    assert fenced(step(ON, 1, exempt=[ANN], held=[ANN]), 1) == [BOB]


@pytest.mark.parametrize("use", ["working", "held"])
@pytest.mark.parametrize(
    ("before", "now"),
    [(LoginFence(), 1), (step(ON, 0, exempt=[ANN]), 1), (ON, LASTS)],
    ids=["turned on", "left the desktop", "the daemon was dead"],
)
def test_a_user_at_work_is_spared_until_a_while_after_that_work(before, now, use):
    fence = step(before, now, **{use: [ANN]})
    assert fenced(fence, now) == [BOB]
    for _ in range(3):
        fence = step(step(fence, now + GRACE - 2), now := now + GRACE - 1, working=[ANN])
        assert fenced(fence, now) == [BOB]
    assert fenced(step(fence, now + GRACE), now + GRACE) == [ANN, BOB]


def test_a_process_left_over_from_a_reservation_opens_no_card():
    holding = step(ON, 1, held=[ANN])
    assert holding.holders == {ANN: CARD}
    after = step(holding, 2, working=[ANN])
    assert (after.holders, fenced(after, 2)) == ({}, [ANN, BOB])


def test_with_no_daemon_the_fence_ends_for_all_whose_numbering_does_not_depend_on_it():
    fence = step(ON, 0, held=[ANN])
    assert (fenced(fence, LASTS - 1), fenced(fence, LASTS)) == ([ANN, BOB], [ANN])


def test_turning_it_off_frees_a_holder_only_when_their_cards_are_given_back():
    off = step(step(ON, 1, held=[ANN]), 2, deny=False, held=[ANN, BOB])
    assert fenced(off, 2) == [ANN]
    assert step(off, 3, deny=False, held=[BOB]) == LoginFence()
