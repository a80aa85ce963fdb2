"""What must not cross a fork, as daisy's and PyTorch's workers are started.

A child inherits no threads, but it does inherit the locks that they held and their open files.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_private_descriptors: set[int] = set()


def after_fork(callback: Callable[[], None]) -> None:
    """Call `callback` in every child that is forked from now on."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """Decorate a function so that it runs once in each process, which then keeps its result."""
    made: dict[int, T] = {}

    @functools.wraps(make)
    def get() -> T:
        process = os.getpid()
        return made[process] if process in made else made.setdefault(process, make())

    return get


class cached_property(Generic[T]):
    """Like that of `functools`, but without a lock.

    Python 3.11's takes one lock for all instances. A thread that waits for a file under it would
    stop the file's writer for ever, and a forked child could inherit it locked.
    """

    def __init__(self, compute: Callable[[Any], T]):
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return value


class ThreadLock:
    """A re-entrant lock between threads, which a forked or unpickled copy finds free."""

    def __init__(self) -> None:
        self._lock = per_process(threading.RLock)

    def __enter__(self) -> None:
        self._lock().acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock().release()

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadLock, ()


@contextmanager
def kept_from_children(descriptor: int) -> Iterator[int]:
    """Close `descriptor` afterwards. A child forked meanwhile shares neither it nor its locks."""
    _private_descriptors.add(descriptor)
    try:
        yield descriptor
    finally:
        _private_descriptors.discard(descriptor)
        os.close(descriptor)


def _disconnect_private_descriptors() -> None:
    # They stay open, on nothing, so that no other file gets a number that is still in use.
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in _private_descriptors:
        os.dup2(nothing, descriptor, inheritable=False)
    os.close(nothing)
    _private_descriptors.clear()


after_fork(_disconnect_private_descriptors)
