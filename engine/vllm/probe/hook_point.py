"""A place where the probe steps into vLLM, for as long as it is needed there."""

import threading
from collections.abc import Callable
from typing import Any


class HookPoint:
    """Puts a wrapper in place of one method of one object, and takes it out again.

    It is taken out because even a wrapper that did nothing would slow the decode loop.
    """

    def __init__(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        self.original: Callable[..., Any] = getattr(owner, name)  # for the wrapper to call
        self._owner = owner
        self._name = name
        self._wrapper = wrapper
        self._entered = False
        self._lock = threading.Lock()

    def enter(self) -> None:
        with self._lock:
            if not self._entered:
                self.original = getattr(self._owner, self._name)
                self._entered = True
                setattr(self._owner, self._name, self._wrapper)

    def leave(self) -> None:
        """Restores the method, unless that would also remove a later plugin's wrapper."""
        with self._lock:
            if getattr(self._owner, self._name) is self._wrapper:
                setattr(self._owner, self._name, self.original)
                self._entered = False
