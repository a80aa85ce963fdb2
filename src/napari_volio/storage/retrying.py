"""The one rule for trying again: pauses that double up to a limit, a bounded number of times."""

import random
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# A user's script may have seeded the generator of `random`, and rely on its sequence.
_chance = random.SystemRandom()


class Patience(NamedTuple):
    """How long to keep trying.

    Attributes
    ----------
    retries
        The number of tries after the first.
    first_pause, longest_pause
        In seconds.
    """

    retries: int
    first_pause: float
    longest_pause: float


FILE_IN_USE = Patience(250, 0.001, 0.05)  # This adds up to about ten seconds.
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
        # Pauses vary, so that two who wait for the same thing do not collide every time.
        time.sleep(pause * _chance.uniform(0.5, 1))
        pause = min(2 * pause, patience.longest_pause)
    return action()
