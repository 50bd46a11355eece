"""Makes the imports at the start of a command quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """Imports make many objects and hardly any garbage, so the collector is kept from them."""
    gc.disable()
    try:
        yield
    finally:
        # These two move every object to the oldest generation, which is seldom searched.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
