"""These functions keep the serving process from holding memory that it does not use."""

import asyncio
import ctypes
import importlib
import os

from gpud.model.formats.quantities import MINUTE

_CERTIFICATES = "SSL_CERT_FILE"


def import_aiohttp() -> None:
    """Import aiohttp without the system's certificates, which only its client would use.

    It loads them as it is imported, and they take 1.6 MiB.
    """
    given = os.environ.get(_CERTIFICATES)
    os.environ[_CERTIFICATES] = os.devnull
    importlib.import_module("aiohttp")
    if given is None:
        del os.environ[_CERTIFICATES]
    else:
        os.environ[_CERTIFICATES] = given


async def return_freed_memory() -> None:
    """Give the kernel back what large requests have used, since glibc keeps much of it."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim is not None:
        trim(0)
        await asyncio.sleep(MINUTE)
