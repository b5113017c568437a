"""The beginning of a log can be cut off while its job writes to it and `gpud logs` reads it.

The kernel does the cut in one step, so nothing that the job writes meanwhile is lost. What is left
begins with a note of how many bytes are gone, from which a reader finds its place again.
"""

import contextlib
import errno
import io
import os
import re
from typing import Any

_NOTE = "gpud: the first {} bytes of this log were removed, because of [jobs] max_log.\n"
_NOTE_PATTERN = rb"gpud: the first ([0-9]{1,18}) bytes of this log were removed"
# A cut must end with a block of the file system, and this is a multiple of the usual sizes.
_BLOCK = 128 * 1024
# These are modes of fallocate. The first moves the rest of the file to its beginning. The second
# works on more file systems: it frees the space, but the file keeps its length.
_COLLAPSE_RANGE, _PUNCH_HOLE = 0x08, 0x03


def layout(log: int) -> tuple[int, int]:
    """Return where the log's text begins in the file, and how many bytes were written before it."""
    with contextlib.suppress(OSError):
        start = os.lseek(log, 0, os.SEEK_DATA)
        if note := re.match(_NOTE_PATTERN, os.pread(log, 128, start)):
            return start, int(note[1])
    return 0, 0


def written(log: int) -> int:
    """Return how many bytes were written to the log in all."""
    while True:
        start, removed = layout(log)
        size = os.fstat(log).st_size
        if layout(log) == (start, removed):
            return size - start + removed


def cut(log: int, limit: int) -> bool:
    """If the log is over the limit, keep only its last `limit / 2` bytes or so, and return True.

    Raises OSError, with ENOTSUP if the file system cannot do this.
    """
    import ctypes  # These are imported late, since a reader has no use for them.
    import fcntl

    if os.fstat(log).st_size <= limit:
        return False
    # Two jobs can have one log, and a second cut at the same moment would remove its end.
    fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
    (start, removed), size = layout(log), os.fstat(log).st_size
    if size - start <= limit:
        return False
    end = (size - limit // 2) // _BLOCK * _BLOCK
    note = _NOTE.format(removed + end - start).encode()
    covered = os.pread(log, len(note), end)
    if len(covered) < len(note):
        return False  # The job has just emptied its log.
    os.pwrite(log, note, end)
    fallocate = ctypes.CDLL(None, use_errno=True).fallocate
    for mode in (_COLLAPSE_RANGE, _PUNCH_HOLE):
        if fallocate(log, mode, ctypes.c_int64(0), ctypes.c_int64(end)) == 0:
            return True
    code = ctypes.get_errno() or errno.ENOTSUP
    os.pwrite(log, covered, end)
    raise OSError(code, os.strerror(code))


class LogReader(io.FileIO):
    """This reads a log at the positions at which it was written, and skips what was cut off."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "r")
        self._position = 0

    @property
    def first(self) -> int:
        """Return the first position that has not been cut off."""
        return layout(self.fileno())[1]

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        base = written(self.fileno()) if whence == os.SEEK_END else 0
        self._position = offset + (self._position if whence == os.SEEK_CUR else base)
        return self._position

    def read(self, size: Any = -1, /) -> bytes:
        log = self.fileno()
        while True:
            start, removed = layout(log)
            position = max(self._position, removed)
            wanted = max(written(log) - position, 0) if size is None or size < 0 else size
            data = os.pread(log, wanted, position - removed + start)
            if layout(log) == (start, removed):
                self._position = position + len(data)
                return data

    def restart_if_emptied(self) -> None:
        if written(self.fileno()) < self._position:
            self._position = 0
