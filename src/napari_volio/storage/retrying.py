"""The one rule for trying again: pauses that double up to a limit, a bounded number of times."""

import random
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# Not the module's own generator, whose sequence a user's script may have seeded and rely on.
_chance = random.SystemRandom()


class Patience(NamedTuple):
    """How often to try again, and the first and longest pause in seconds."""

    retries: int
    first_pause: float
    longest_pause: float


FILE_IN_USE = Patience(250, 0.001, 0.05)  # about ten seconds
SERVER = Patience(3, 0.1, 1.0)


def retry(action: Callable[[], T], may_pass: Callable[[Exception], bool], patience: Patience) -> T:
    """Call `action` until it succeeds.

    Parameters
    ----------
    action
        Must be safe to repeat.
    may_pass
        Whether an error is one that waiting can cure. Any other is raised at once.
    patience
        When to give up, and raise the last error.

    Returns
    -------
    What `action` returned.
    """
    pause = patience.first_pause
    for _ in range(patience.retries):
        try:
            return action()
        except Exception as error:
            if not may_pass(error):
                raise
        time.sleep(pause * _chance.uniform(0.5, 1))  # so that rivals do not stay in step
        pause = min(2 * pause, patience.longest_pause)
    return action()
