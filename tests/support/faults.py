"""Making the file system fail at a chosen step, within the test's own process."""

import errno
import os
import threading
from contextlib import ExitStack, contextmanager
from unittest import mock

from napari_volio.storage import staging

NEED_SPACE = ("write", "mkdir", "fsync", "open")
STEPS = (*NEED_SPACE, "replace", "unlink", "rmdir", "ftruncate", "utime")
KINDS = ("error", "full", "kill")


class Killed(BaseException):
    """From here on nothing reaches the disk, so no cleaning up does either."""


class Fault:
    """At step number `at`: an "error" once, a disk that is "full" from then on, or a "kill"."""

    def __init__(self, kind, at):
        self.kind, self.at, self.steps = kind, at, 0
        self._counting = threading.Lock()

    @property
    def happened(self):
        return self.steps > self.at

    def wrap(self, name, original):
        def step(*arguments, **options):
            if name == "open" and not arguments[1] & os.O_CREAT:
                return original(*arguments, **options)
            with self._counting:
                number, self.steps = self.steps, self.steps + 1
            lasts = self.kind == "kill" or (self.kind == "full" and name in NEED_SPACE)
            if number == self.at or (number > self.at and lasts):
                if name == "write" and number == self.at:  # it is torn
                    original(arguments[0], arguments[1][: len(arguments[1]) // 2])
                code = errno.ENOSPC if self.kind == "full" else errno.EIO
                raise Killed if self.kind == "kill" else OSError(code, os.strerror(code))
            return original(*arguments, **options)

        return step


@contextmanager
def injected(kind, at):
    fault = Fault(kind, at)
    with ExitStack() as stack:
        for owner, name in [(staging, "exchange"), *((os, name) for name in STEPS)]:
            stack.enter_context(
                mock.patch.object(owner, name, fault.wrap(name, getattr(owner, name)))
            )
        yield fault
