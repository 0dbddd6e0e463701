"""Sparing a new process the work that only slows its imports."""

import atexit
import gc

from maple.libraries import skip_pydantic_plugins

# More objects than most calls make. At Python's 700, collecting takes a twentieth of a call.
_WORKING_THRESHOLD = 5_000


def hurry() -> None:
    """Imports leave next to no garbage, yet looking for it takes a fifth of their time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    skip_pydantic_plugins()


def settle() -> None:
    """For a command that goes on for long, once its imports are done."""
    gc.freeze()
    gc.set_threshold(_WORKING_THRESHOLD)
