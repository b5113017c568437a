"""Errors whose message is meant for a person: it names the cause and the way out."""


class GpudError(Exception):
    code = "failed"


class BadInput(GpudError, ValueError):
    """Wrong on any box: a mistyped duration, flags that contradict each other."""

    code = "bad_input"


class Refused(GpudError):
    """Well formed, but not possible here or now."""

    code = "refused"


class Forbidden(Refused):
    code = "forbidden"


class NotFound(Refused):
    code = "not_found"


class OverLimit(Refused):
    code = "over_limit"


class StorageError(GpudError):
    """The change could not be written to disk, so it was not made."""

    code = "storage"


class Unreachable(GpudError):
    """No daemon answered."""

    code = "unreachable"


def error_for(code: str, message: str) -> GpudError:
    """Rebuild an error that came over the socket."""
    kinds = (BadInput, Refused, Forbidden, NotFound, OverLimit, StorageError)
    return next((kind for kind in kinds if kind.code == code), GpudError)(message)
