"""The child's side: runs each call that arrives on standard input, and ends with its parent."""

import os
import pickle
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from specview.engine.builtin.process.child import ABANDON, CallAbandoned
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Event


class CallServer:
    def __init__(self) -> None:
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # whatever a library prints goes to the log, not among the replies
        self._sending = threading.Lock()
        self._current = threading.local()
        self._engine: Any = None

    def serve(self) -> None:
        calls = os.fdopen(os.dup(0), "rb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a library that prompts must not read a call
        worker = ThreadPoolExecutor(1)
        abandoned = threading.Event()
        while True:
            number, method, args = pickle.load(calls)
            if method == ABANDON:
                # That call stops at its next report. Later ones must not wait for it.
                abandoned.set()
                worker.shutdown(wait=False)
                worker = ThreadPoolExecutor(1)
                abandoned = threading.Event()
            else:
                worker.submit(self._run, number, method, args, abandoned)

    def _run(
        self, number: int, method: str, args: tuple[Any, ...], abandoned: threading.Event
    ) -> None:
        self._current.abandoned = abandoned
        try:
            if self._engine is None:
                from specview.engine.builtin.engine import BuiltinEngine

                self._engine = BuiltinEngine(self._report)
            reply = getattr(self._engine, method)(*args)
        except CallAbandoned:
            return
        except SpecviewError as error:
            reply = error
        except BaseException as error:
            traceback.print_exc()
            reply = _explain(error)
        self._send((number, reply))

    def _report(self, event: Event) -> None:
        abandoned = getattr(self._current, "abandoned", None)
        if abandoned and abandoned.is_set():
            raise CallAbandoned
        self._send(event)

    def _send(self, message: object) -> None:
        with self._sending:
            self._replies.write(pickle.dumps(message))
            self._replies.flush()


def _explain(error: BaseException) -> SpecviewError:
    detail = f"{type(error).__name__}: {error}"
    out_of_memory = "out of memory" in detail or "can't allocate memory" in detail
    if out_of_memory or isinstance(error, MemoryError):
        return SpecviewError(
            "The built-in engine ran out of memory.",
            "Pick a smaller model, a shorter prompt or a lower --concurrency.",
            detail,
        )
    return SpecviewError(
        f"The built-in engine failed: {detail.splitlines()[0]}",
        "Its log has more. `specview doctor` checks the install.",
        detail,
    )


if __name__ == "__main__":
    try:
        CallServer().serve()
    except (EOFError, pickle.UnpicklingError):
        pass  # the parent has gone
    except Exception:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(0)
