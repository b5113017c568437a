"""One user in the crash test: submits, reserves and cancels at random, and prints what was
acknowledged. It stops when the file `stop` appears. The arguments are a seed and any --host."""

import json
import os
import random
import sys
import time

from gpud.client import Client, new_key
from gpud.model.errors import Refused, StorageError, Unreachable
from gpud.model.options import Options
from gpud.model.request import Request

# Each card's lock file is held until the job's last process ends, so a second holder is seen.
JOB = """
echo "$0" >> started
for card in ${GPUD_GPU_UUIDS//,/ }; do
  exec {lock}>> "card$card"
  flock -n $lock || echo "$0" >> clashed
done
sleep "$1"
echo "$0" >> completed
exit "$2"
"""

chance, hosts = random.Random(sys.argv[1]), [None, *sys.argv[2:]]
client = Client()
os.umask(0)


def persist(call, *arguments, **options):
    while True:
        try:
            return call(*arguments, **options)
        except (Unreachable, StorageError):
            time.sleep(0.02)


def submit(reservation=None):
    key, code = new_key(), chance.choice([0, 0, 0, 1, 7])
    command = ["bash", "-c", JOB, key, str(chance.choice([0, 0, 0.05, 0.3, 1.5])), str(code)]
    request = Request(gpus=1 if reservation else chance.choice([0, 1, 1, 1, 2, 3]))
    options = Options(host=None if reservation else chance.choice(hosts))
    job = persist(
        client.submit, command, request, key=key, reservation=reservation, options=options
    )
    print(json.dumps({"id": job["id"], "key": key, "code": code, "inside": reservation}))


while not os.path.exists("stop"):
    time.sleep(chance.uniform(0, 0.06))
    mine, roll = persist(client.queue, mine=True), chance.random()
    if mine and (roll < 0.15 or len(mine) > 8):
        victim = chance.choice(mine)["id"]
        print(json.dumps({"cancelled": victim, "state": "asked"}))
        try:
            (answer,) = persist(client.cancel, [victim])
        except Refused:
            continue  # Root's, on another box.
        print(json.dumps({"cancelled": victim, "state": answer["state"]}))
    elif roll < 0.22:
        made = persist(client.reserve, Request(time_limit=1), key=new_key())["id"]
        print(json.dumps({"id": made}))
        try:  # noqa: SIM105
            submit(made)
        except Refused:
            pass  # It ran out while the daemon was down.
    else:
        submit()
