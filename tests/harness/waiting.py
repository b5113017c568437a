import time

import psutil


def until(condition, timeout=30):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__
            raise AssertionError(f"never true: {code.co_filename}:{code.co_firstlineno}")
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_line(path):
    """What a job wrote to that file, once it has finished the line."""
    return until(
        lambda: path.exists() and path.read_text().endswith("\n") and path.read_text()
    ).strip()
