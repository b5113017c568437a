"""Several daemons that share one database. They share this machine's users and disks too."""

import json
import os

from gpud.model.options import Options
from tests.harness.box import Box
from tests.harness.postgres import PASSWORD, Wire
from tests.harness.waiting import until

ANYWHERE = Options(host="any")


class Member(Box):
    def __init__(self, lab, name, cards):
        (folder := lab.first.folder / name).mkdir(mode=0o755)
        self.name, self.wire = name, Wire(lab.postgres, folder / "wire")
        self.cluster = {
            "host": f'"{name}"',
            "database_url": json.dumps(lab.postgres.url(lab.database, self.wire.folder)),
            "heartbeat": '"0.3s"',
        }
        super().__init__(folder, lab.first.command)
        self.cards, self.work = cards, lab.first.work
        self.env["HOME"] = str(self.work)

    def configure(self, *, accepts=False, **sections):
        cluster = self.cluster | {"accept_remote_jobs": json.dumps(accepts)}
        super().configure(**sections, cluster=cluster)
        os.chmod(self.config, 0o600)
        return self

    def other(self, name):
        return next(it for it in self.client.status()["other_hosts"] if it["host"] == name)

    def is_connected(self):
        return self.metric("gpud_lab_database_up") == 1

    def send(self, user, *arguments, status=0):
        """Submit as another Unix user, who alone can use --host. Returns the first id."""
        done = self.gpud("submit", *arguments, user=user, status=status)
        return done.stderr if status else int(done.stdout.partition("-")[0])


class Lab:
    def __init__(self, first, postgres):
        """`first` lends its command and its folder, and is not itself started."""
        self.first, self.postgres = first, postgres
        self.database, self.members = postgres.new_database(), []

    def add(self, name, cards="1xRTX3090", **settings):
        self.members.append(member := Member(self, name, cards))
        return member.configure(**settings)

    def start(self, *names, cards="1xRTX3090", **settings):
        started = [self.add(name, cards, **settings).start() for name in names]
        running = [it for it in self.members if it.process]
        for member in running:
            others = lambda member=member: member.client.status()["other_hosts"]  # noqa: E731
            until(
                lambda others=others: sum(bool(it["cards"]) for it in others()) >= len(running) - 1
            )
        return started

    def sql(self, statement, *values):
        return self.postgres.sql(self.database, statement, *values)

    def close(self):
        for member in self.members:
            member.wire.close()
        logs = [member.logged() for member in self.members]
        errors = []
        for member in self.members:
            try:
                member.close()
            except AssertionError as error:
                errors.append(error)
        assert not errors, errors[0]
        assert not any(PASSWORD in log for log in logs)
