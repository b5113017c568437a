"""A job whose supervisor was killed. It runs on unharmed, and the daemon keeps watch instead."""

import os
import signal
from collections import defaultdict
from pathlib import Path

from gpud.model.process import ProcessId
from gpud.runner import processes
from gpud.runner.environment import ATTEMPT_VARIABLE


class Orphans:
    """With no subreaper left, its processes are known by session, ancestry or environment."""

    def __init__(self, leader: ProcessId | None, uid: int, token: str) -> None:
        self._leader = leader
        self._uid = uid
        self._mark = f"{ATTEMPT_VARIABLE}={token}".encode()
        self._warned: set[ProcessId] = set()
        self.members: set[ProcessId] = {leader} if leader else set()

    @property
    def leader_ended(self) -> bool:
        return self._leader is not None and self._leader not in self.members

    def scan(self) -> None:
        everyone = [found for pid in _pids() if (found := processes.stat(pid))]
        # Once the leader has gone, its number may come to name someone else's session.
        led = self._leader is not None and processes.is_alive(self._leader)
        session = self._leader.pid if self._leader and led else None
        children = defaultdict(list)
        family = []
        for found in everyone:
            children[found.parent].append(found.identity)
            if found.identity in self.members or found.session == session or self._marked(found):
                family.append(found.identity)
        for member in family:
            family += children.pop(member.pid, [])
        self.members = set(family)

    def terminate(self) -> None:
        for member in self.members - self._warned:
            processes.send(member, signal.SIGTERM)
            processes.send(member, signal.SIGCONT)
        self._warned |= self.members

    def kill(self) -> None:
        for member in self.members:
            processes.send(member, signal.SIGKILL)

    def _marked(self, found: processes.Stat) -> bool:
        pid = found.identity.pid
        try:
            return processes.owner(pid) == self._uid and self._mark in (
                Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            )
        except OSError:
            return False


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]
