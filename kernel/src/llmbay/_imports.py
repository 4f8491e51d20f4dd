"""Make heavy imports cheaper."""

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 5000


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Hold off the garbage collector, which would scan each new module many times for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            # The pair moves them to the oldest generation unscanned, and leaves nothing frozen.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
