"""A place where the probe steps into vLLM, for as long as it is needed there."""

import threading
from collections.abc import Callable
from typing import Any


class Seam:
    """One method of one object. Even a wrapper that did nothing would cost the decode loop."""

    def __init__(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        self.own: Callable[..., Any] = getattr(owner, name)  # for the wrapper to call
        self._owner, self._name, self._wrapper = owner, name, wrapper
        self._entered = False
        self._lock = threading.Lock()

    def enter(self) -> None:
        with self._lock:
            if not self._entered:
                self.own, self._entered = getattr(self._owner, self._name), True
                setattr(self._owner, self._name, self._wrapper)

    def leave(self) -> None:
        """Stays if another plugin has wrapped it meanwhile, which would else be taken out too."""
        with self._lock:
            if getattr(self._owner, self._name) is self._wrapper:
                setattr(self._owner, self._name, self.own)
                self._entered = False
