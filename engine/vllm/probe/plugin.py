"""The entry point, which vLLM calls in each of its processes. No error leaves it."""

import contextlib
import functools
import importlib.metadata
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from . import residents
from .link import ProbeHome
from .messages import PACKAGE
from .scheduler import SchedulerHook


@functools.cache
def install() -> None:
    with _logging_failure("this vLLM without changing its frontend"):
        _keep_frontend()
    with _logging_failure("this vLLM"):
        from vllm.config import SchedulerConfig
        from vllm.v1.worker.worker_base import WorkerWrapperBase

        # Read now: the folder may be written again while this process lives.
        home = ProbeHome(Path(__file__).parents[1], importlib.metadata.version(PACKAGE))
        choose = SchedulerConfig.get_scheduler_cls
        SchedulerConfig.get_scheduler_cls = lambda config: _watched(choose(config), home)
        _call_after(WorkerWrapperBase, "initialize_from_config", _watch_worker, home)
        residents.install()


def _keep_frontend() -> None:
    """With VLLM_USE_RUST_FRONTEND=auto, a plugin makes vLLM choose its Python frontend.

    That spares the plugins that it lists as having no part in the frontend, and the probe has
    none. `vllm serve` has imported this module before it loads plugins, and chooses afterwards.
    """
    selection: Any = sys.modules.get("vllm.entrypoints.launchers.frontend_selection")
    if hasattr(selection, "_FRONTEND_NEUTRAL_GENERAL_PLUGINS"):
        distribution = PACKAGE.replace("_", "-")
        selection._FRONTEND_NEUTRAL_GENERAL_PLUGINS |= {(distribution, PACKAGE)}


@functools.cache
def _watched(scheduler_class: type, home: ProbeHome) -> type:
    """Hooks the class in place, so that vLLM builds the same one: its own, or the user's."""
    _call_after(scheduler_class, "__init__", _watch_scheduler, home)
    return scheduler_class


def _watch_scheduler(scheduler: Any, home: ProbeHome) -> None:
    SchedulerHook(scheduler).stay_in_touch(home, scheduler.vllm_config)


def _watch_worker(wrapper: Any, home: ProbeHome) -> None:
    """The model is loaded by now. Only the last stage samples, and all of its ranks alike."""
    from vllm.distributed import get_pp_group, get_tensor_model_parallel_rank

    from .worker import WorkerHook

    runner = wrapper.worker.model_runner
    samples = get_pp_group().is_last_rank and get_tensor_model_parallel_rank() == 0
    if samples and not hasattr(runner, PACKAGE):
        hook = WorkerHook(runner)
        setattr(runner, PACKAGE, hook)
        hook.stay_in_touch(home, runner.vllm_config)


def _call_after(
    owner: type, method: str, watch: Callable[[Any, ProbeHome], None], home: ProbeHome
) -> None:
    """Has `watch` called on the instance after each call of the method."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def wrapper(instance: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(instance, *args, **kwargs)
        with _logging_failure(f"this {owner.__name__}"):
            watch(instance, home)
        return result

    setattr(owner, method, wrapper)


@contextlib.contextmanager
def _logging_failure(what: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        logging.getLogger("vllm.specview").warning("specview cannot watch %s", what, exc_info=True)
