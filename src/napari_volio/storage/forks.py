"""Keeping locks, pools and connections out of forked processes, such as daisy's workers.

A child inherits no threads, but it does inherit the locks that they held and their open files.
Nobody in the child would ever release those locks.
"""

import functools
import os
import pkgutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from napari_volio.errors import BusyError

T = TypeVar("T")

_private_descriptors: set[int] = set()
_loaded: dict[str, Any] = {}
_unfinished_loads: list[int] = []  # the process that began each


def after_fork(callback: Callable[[], None]) -> None:
    """Have a function called in every child that is forked from here on.

    Parameters
    ----------
    callback
        It runs in the child, before anything else does.
    """
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(after_in_child=callback)


def load(name: str) -> Any:
    """Import a module, or something in it, when it is first needed.

    Parameters
    ----------
    name
        Either "package.module" or "package.module:attribute".

    Returns
    -------
    The module or the attribute.

    Raises
    ------
    BusyError
        In a process that was forked while another thread was loading. Python's lock on a module
        that is half imported would never be released there, so the import might wait for ever.
    """
    if name in _loaded:
        return _loaded[name]
    process = os.getpid()
    if set(_unfinished_loads) - {process}:
        raise BusyError(
            "This process was forked while another thread was loading a format's library",
            advice="Open one dataset before starting any thread, or spawn the workers.",
        )
    _unfinished_loads.append(process)
    try:
        _loaded[name] = pkgutil.resolve_name(name)
    finally:
        _unfinished_loads.remove(process)
    return _loaded[name]


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """Decorate a function so that it runs once in each process, which then keeps its result.

    Parameters
    ----------
    make
        Makes something that processes must not share, such as a thread pool.

    Returns
    -------
    A function that gives the calling process its own result of `make`.

    Examples
    --------
    >>> queue = per_process(list)
    >>> queue() is queue()
    True
    """
    made: dict[int, T] = {}

    @functools.wraps(make)
    def get() -> T:
        process = os.getpid()
        if process in made:
            return made[process]
        # Two threads may get here at once. Both then use the result that was stored first.
        return made.setdefault(process, make())

    return get


class cached_property(Generic[T]):
    """A property that is computed once, like that of `functools` but without a lock.

    Python 3.11's takes one lock for all instances. A thread that waits for a file under it would
    stop the file's writer for ever, and a forked child could inherit it locked.

    Parameters
    ----------
    compute
        The method. If two threads run it at once, both get the result that was stored first.
    """

    def __init__(self, compute: Callable[[Any], T]):
        self._compute = compute
        self.__doc__ = compute.__doc__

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
    """Own an open file, so that a child forked meanwhile shares neither it nor its locks.

    Parameters
    ----------
    descriptor
        It is closed when the block ends.

    Yields
    ------
    int
        The same descriptor.
    """
    _private_descriptors.add(descriptor)
    try:
        yield descriptor
    finally:
        _private_descriptors.discard(descriptor)
        os.close(descriptor)


def _disconnect_private_descriptors() -> None:
    # The child may yet close these numbers. They are pointed at the null device rather than closed,
    # so that no other file is given one of them in the meantime.
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in _private_descriptors:
        os.dup2(nothing, descriptor, inheritable=False)
    os.close(nothing)
    _private_descriptors.clear()


after_fork(_disconnect_private_descriptors)
