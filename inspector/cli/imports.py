"""Makes the large imports at the start of a command quicker (benchmarks/start_screen.py)."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keeps the garbage collector from searching new modules, in which it would free nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # this leaves every object in the oldest generation, which is rarely searched
        gc.enable()
