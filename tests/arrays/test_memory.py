"""The process holds little more than the cache does."""

import platform

import pytest
from killing import run_script

# Each thread has its own heap. One chunk in eight stays in use, so no heap can simply shrink.
FILL_FROM_SEVERAL_THREADS = """
import threading
import numpy as np
import psutil
from napari_volio import cache

def resident():
    return psutil.Process().memory_info().rss

def fill(owner):
    for index in range(256):
        cache.add(owner, (index,), np.ones(2**18, "u1"))
        for earlier in range(owner):
            cache.find(earlier, (index % 32 * 8,))
    filled.release()
    may_end.wait()

cache.budget = 128 * 2**20
np.ones(2**22, "u1")  # once a large block has been freed, glibc takes chunks from its heaps
filled, may_end = threading.Semaphore(0), threading.Event()
idle = resident()
for owner in range(6):
    threading.Thread(target=fill, args=[owner]).start()
    filled.acquire()
print((resident() - idle) / cache.budget)
may_end.set()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="This is about glibc's heaps")
def test_dropped_chunks_go_back_to_the_system():
    run = run_script(FILL_FROM_SEVERAL_THREADS)
    assert run.returncode == 0, run.stderr
    assert 0.9 < float(run.stdout) < 1.2
