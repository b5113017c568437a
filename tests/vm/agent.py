#!/usr/bin/python3
"""Runs inside the VM: takes shell lines from the second serial port, and answers each."""

import json
import subprocess
import tempfile
import tty

with open("/dev/ttyS1", "r+b", buffering=0) as port:
    tty.setraw(port)
    port.write(b'\n{"booted": true}\n')
    for line in port:
        # A file, not a pipe: a process left in the background must not hold up the answer.
        with tempfile.TemporaryFile() as output:
            done = subprocess.run(
                ["bash", "-c", json.loads(line)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            output.seek(0)
            text = output.read().decode(errors="replace")
        answer = json.dumps({"status": done.returncode, "output": text}).encode() + b"\n"
        while answer:
            answer = answer[port.write(answer) :]
