"""A kernel's job begins with a small program, which holds the cards until a kernel is wanted.

That program's input is a socket, on which it gets the connection file and then the streams.
"""

# This runs in the user's Python, which may be old and has no gpud.
_AWAIT_KERNEL = """\
# gpud: wait for a notebook's kernel
import array, os, signal, socket, sys
link = socket.socket(fileno=0)
file = link.recv(65536) or signal.pause()
passed = link.recvmsg(1, socket.CMSG_LEN(12))[1][0][2]
for target, source in enumerate(array.array("i", passed)):
    os.dup2(source, target)
    os.close(source)
os.execv(sys.argv[1], [*sys.argv[1:], "-f", file])
"""


def wrap(command: list[str]) -> list[str]:
    """Return the command that waits, and then becomes this kernel."""
    return [command[0], "-ISc", _AWAIT_KERNEL, *command]


def unwrap(command: list[str]) -> list[str]:
    """Return the kernel's own command, or any other command unchanged."""
    first_lines = [word.partition("\n")[0] for word in command[1:3]]
    return command[3:] if first_lines == ["-ISc", _AWAIT_KERNEL.partition("\n")[0]] else command
