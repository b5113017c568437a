import asyncio
import platform

import psutil
import pytest

from gpud.server import memory

MIB = 2**20


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps freed memory so")
async def test_memory_that_was_freed_between_blocks_in_use_goes_back_to_the_kernel():
    blocks = [b"x" * size for size in [MIB // 16] * 1024]
    del blocks[::2]
    before = psutil.Process().memory_info().rss
    task = asyncio.create_task(memory.return_freed_memory())
    await asyncio.sleep(0)
    task.cancel()
    assert before - psutil.Process().memory_info().rss > 16 * MIB
