"""The selftest checks all free cards and slices at once, and then groups of cards."""

import contextlib
import ctypes
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from gpud.model.cards.mig import is_plain_profile
from gpud.model.formats.documents import CardJson
from gpud.model.formats.quantities import format_ids
from gpud.model.request import Request
from gpud.selftest import checks, pausing, probe
from gpud.selftest.jobs import AdminClient, ProbeJob, queued
from gpud.selftest.results import Failed, Result, Skipped

# Each thread has at most one connection to the daemon open, of the 128 that a user may have.
_MAX_AT_ONCE = 64


class Checklist:
    """A checklist collects the results for one card, slice or group of cards."""

    def __init__(self, where: str, *cards: int) -> None:
        self.results: list[Result] = []
        self._result = partial(Result, where=where, cards=cards)

    def check(self, name: str, run: Callable[[], str]) -> bool:
        """Run one check and record its result. Return whether it passed."""
        with self.expecting(name):
            self.results.append(self._result(name, status="passed", detail=run()))
            return True
        return False

    @contextlib.contextmanager
    def expecting(self, *names: str) -> Iterator[None]:
        """Record a failure in the block for the first of these checks that has no result yet.

        The others that have none are skipped.
        """
        failure, why = None, "an earlier check failed"
        try:
            yield
        except Failed as error:
            failure = error
        except Skipped as error:
            why = str(error)
        done = {result.check for result in self.results}
        for name in (name for name in names if name not in done):
            if failure is None:
                self.results.append(self._result(name, status="skipped", detail=why))
            else:
                failed = self._result(name, status="failed", detail=str(failure), fix=failure.fix)
                self.results.append(failed)
                failure = None


class Selftest:
    """This is one run of the selftest, against the daemon that the client reaches."""

    def __init__(self, client: AdminClient) -> None:
        self._client = client
        self._daemon_checks = checks.DaemonChecks(client, client.selftest_settings())
        self.status = client.status()

    def run(self, *, cut: bool) -> Iterator[Result]:
        """Yield each result. With `cut`, also make, use and remove a slice on each card."""
        if obstacle := self._why_impossible():
            yield obstacle
            return
        with ThreadPoolExecutor(_MAX_AT_ONCE) as pool:
            devices = checks.devices_of(self.status)
            for future in [pool.submit(self._check_device, *pair) for pair in devices]:
                yield from future.result()
        for card in self.status["cards"]:
            if card["state"] == "mig" and not card["slices"]:
                why = "it is in MIG mode and has no slice, so only --cut can check it"
                index = card["index"]
                yield Result("visible", f"card {index}", "skipped", why, cards=(index,))
        models = defaultdict(list)
        for card in self._client.status()["cards"]:
            if card["state"] == "free":
                models[card["name"], card["memory_total"]].append(card)
        for cards in models.values():
            if len(cards) > 1:
                yield from self._check_group(cards)
        if all(len(cards) < 2 for cards in models.values()):
            yield Result("copy", "this box", "skipped", "it has no two free cards of one model")
        if cut:
            for card in self.status["cards"]:
                yield from self._check_cut(card["index"])

    def run_pause(self) -> Iterator[Result]:
        """Move a job out of one card of each model, and yield each result."""
        if obstacle := self._why_impossible():
            yield obstacle
            return
        for card, why_not in pausing.cards_to_test(self.status):
            found = Checklist(f"card {card['index']}, {card['name']}", card["index"])
            with found.expecting(*pausing.CHECKS):
                if why_not:
                    raise Skipped(why_not)
                for name, seen in pausing.move_out_and_back(self._client, card):
                    found.check(name, partial(str, seen))
            yield from found.results
            # Nobody knows what state the driver is in after a failure.
            if any(result.status == "failed" for result in found.results):
                return

    def _why_impossible(self) -> Result | None:
        try:
            ctypes.CDLL(probe.LIBRARY)
        except OSError:
            detail = f"{probe.LIBRARY} cannot be loaded, so no job could use a card"
            fix = "Install NVIDIA's complete driver, which includes libcuda"
            return Result("libcuda", "this box", "failed", detail, fix)
        if self.status["simulated"]:
            return Result("visible", "this box", "skipped", "the daemon's cards are simulated")
        return None

    def _check_device(self, card: CardJson, device: Any) -> list[Result]:
        daemon_checks, uuid, is_slice = self._daemon_checks, device["uuid"], device is not card
        found = Checklist(_name(card, device), card["index"])
        names = ["visible", "fence", "kernel", "memory", "work", "cancel", "idle"]
        with found.expecting(*names, *([] if is_slice else ["shares"])):
            daemon_checks.require_free(uuid)
            with queued(self._client, _request_for(device)) as job:
                # If CUDA sees something else, that may be somebody's card, so nothing is run.
                if not found.check("visible", partial(checks.visible, job.start())):
                    return found.results
                found.check("fence", partial(daemon_checks.fence, job))
                if not found.check("kernel", partial(checks.kernel, job)):
                    return found.results
                self._check_in_use(job, found, check_idle=not is_slice)
            if is_slice:
                # The driver does not say which processes of a slice work, so it must be empty.
                found.check("idle", partial(daemon_checks.idle, uuid))
            else:
                found.check("shares", partial(daemon_checks.shares, card))
        return found.results

    def _check_in_use(self, job: ProbeJob, found: Checklist, *, check_idle: bool) -> None:
        free = job.ask("free_memory")
        found.check("memory", partial(self._daemon_checks.memory, job))
        found.check("work", partial(self._daemon_checks.work, job))
        if check_idle:
            found.check("idle", partial(self._daemon_checks.idle, job.granted[0]))
        found.check("cancel", partial(self._daemon_checks.cancel, job, free))

    def _check_group(self, cards: Sequence[CardJson]) -> list[Result]:
        indices = tuple(card["index"] for card in cards)
        found = Checklist(f"cards {format_ids(indices)}", *indices)
        with found.expecting("visible", "copy"):
            self._daemon_checks.require_free(*(card["uuid"] for card in cards))
            with queued(self._client, Request(gpus=len(cards), cards=indices)) as job:
                if found.check("visible", partial(checks.visible, job.start())):
                    found.check("copy", partial(checks.copies, job, cards))
        return found.results

    def _check_cut(self, index: int) -> list[Result]:
        found = Checklist(f"card {index}", index)
        found.check("cut", partial(self._make_and_remove, index))
        return found.results

    def _make_and_remove(self, index: int) -> str:
        card = next(card for card in self._client.status()["cards"] if card["index"] == index)
        request = Request(mig=_profile_to_cut(card), cards=(index,))
        with contextlib.ExitStack() as stack:
            # Once the daemon knows that the slice is unwanted, an interruption leaves nothing.
            with _uninterrupted():
                job = stack.enter_context(queued(self._client, request)).start()
                self._client.remove_when_idle(job.granted[0])
            checks.visible(job)
            checks.kernel(job)
        return self._daemon_checks.removal(job.granted[0])


def _request_for(device: Any) -> Request:
    return Request(mig=device.get("profile"), uuid=device["uuid"])


def _profile_to_cut(card: CardJson) -> str:
    """Return a profile that the card has no slice of, or raise Skipped if it cannot be cut."""
    if card["cut_by_gpud"] != "on_demand":
        raise Skipped("the config does not let gpud slice it: it is not in [mig] on_demand")
    if card["state"] != "mig" or any(piece["state"] != "free" for piece in card["slices"]):
        raise Skipped(card["reason"] or "it is in use")
    present = {piece["profile"] for piece in card["slices"]}
    if not (
        new := [name for name in card["profiles"] if is_plain_profile(name) and name not in present]
    ):
        raise Skipped("it has a slice of every profile already")
    return str(new[0])


def _name(card: CardJson, device: Any) -> str:
    if device is card:
        return f"card {card['index']}"
    return f"card {card['index']}, slice {card['slices'].index(device)} ({device['profile']})"


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    interrupts = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, interrupts)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
