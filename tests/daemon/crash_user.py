"""One user in the crash test: submits, reserves and cancels at random, and prints what was
acknowledged. It stops when the file `stop` appears."""

import json
import os
import random
import sys
import time

from gpud.client import Client, new_key
from gpud.model.errors import Refused, Unreachable
from gpud.model.request import Request

# Each card's lock file is held until the job's last process ends, so a second holder is seen.
JOB = """
echo "$0" >> started
for card in ${CUDA_VISIBLE_DEVICES//,/ }; do
  exec {lock}>> "card$card"
  flock -n $lock || echo "$0" >> clashed
done
sleep "$1"
echo "$0" >> completed
exit "$2"
"""

chance = random.Random(sys.argv[1])
client = Client()
os.umask(0)


def persist(call, *arguments, **options):
    while True:
        try:
            return call(*arguments, **options)
        except Unreachable:
            time.sleep(0.02)


def submit(reservation=None):
    key, code = new_key(), chance.choice([0, 0, 0, 1, 7])
    command = ["bash", "-c", JOB, key, str(chance.choice([0, 0, 0.05, 0.3, 1.5])), str(code)]
    request = Request(gpus=1 if reservation else chance.choice([0, 1, 1, 1, 2, 3]))
    job = persist(client.submit, command, request, key=key, reservation=reservation)
    print(json.dumps({"id": job["id"], "key": key, "code": code, "inside": reservation}))


while not os.path.exists("stop"):
    time.sleep(chance.uniform(0, 0.06))
    mine, roll = persist(client.queue, mine=True), chance.random()
    if mine and (roll < 0.15 or len(mine) > 8):
        victim = chance.choice(mine)["id"]
        (answer,) = persist(client.cancel, [victim])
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
