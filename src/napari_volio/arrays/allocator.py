"""Having the C library give freed memory back to the system.

glibc keeps a heap for each thread, and holds on to the gaps in them. Chunks are decoded on one
thread and dropped in another order by any other, so without this, long browsing would come to take
half as much again as the cache's budget.
"""

import ctypes
import platform


def return_freed_memory() -> None:
    """Give the unused pages of all heaps back. Other threads can run meanwhile."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
