"""Downloads a model for the built-in engine, with progress, and explains what went wrong."""

import inspect
import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants

from specview.engine.machine.hub import local_file
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Event, Stage

Report = Callable[[Event], None]
_TIMEOUT = 15
_SECONDS_BETWEEN_REPORTS = 0.2
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_TOKENIZERS = ("tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json")
_SMALL_FILE_ENDINGS = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".py")
_IF_DENIED = "Check the spelling, and your access with `hf auth login`."
_IF_OFFLINE = (
    "Go online once, or name a local folder. "
    "`specview replay` plays a bundled recording with no network."
)


class ModelFiles:
    """A model's folder on this machine, downloaded if need be.

    The small files come first, so that a model can be refused before its weights are fetched.
    A model that is already in the cache needs no network.
    """

    def __init__(self, name: str, report: Report, tokenizer: bool = True) -> None:
        """`tokenizer` tells whether a complete download has one. A drafter head does not."""
        self.name = name
        self._report = report
        self._reported_at = 0.0
        self._missing: list[str] = []  # the weight files that are still to be downloaded
        self.folder = _whole_folder(name, tokenizer) or self._download_small_files()
        self.has_tokenizer = _has_tokenizer(self.folder)

    def config(self) -> Any:
        return json.loads((self.folder / "config.json").read_bytes())

    def download_weights(self) -> None:
        if not self._missing:
            return
        with _explained(self.name):
            urls = [hub.hf_hub_url(self.name, file) for file in self._missing]
            sizes = [hub.get_hf_file_metadata(url, timeout=_TIMEOUT).size or 0 for url in urls]
            total = sum(sizes)
            free = shutil.disk_usage(self.folder).free
            if total > free:
                raise SpecviewError(
                    f"{self.name} is a download of {gigabytes(total)}, and the disk has "
                    f"{gigabytes(free)} free.",
                    "Make room, or point HF_HOME at a larger disk.",
                )
            # Before huggingface_hub 1.1 the bar can only move a file at a time.
            has_progress = "tqdm_class" in inspect.signature(hub.hf_hub_download).parameters
            done = 0
            for file, size in zip(self._missing, sizes, strict=True):
                self._report_progress(done, total)
                options: dict[str, Any] = {}
                if has_progress:
                    options["tqdm_class"] = self._progress_bar(done, size, total)
                hub.hf_hub_download(self.name, file, **options)
                done += size
            self._report_progress(total, total)
        self._missing = []

    def _download_small_files(self) -> Path:
        self._report(Stage(0, "download", f"{self.name}: config and tokenizer"))
        with _explained(self.name):
            siblings = hub.HfApi().model_info(self.name, timeout=_TIMEOUT).siblings or []
            listed = [file.rfilename for file in siblings if "/" not in file.rfilename]
            if "config.json" not in listed:
                raise _no_config(self.name)
            small = [file for file in listed if file.endswith(_SMALL_FILE_ENDINGS)]
            paths = [hub.hf_hub_download(self.name, file) for file in small]
        folder = Path(paths[0]).parent
        weights = _weight_files(folder, listed)
        if not weights:
            raise _no_weights(self.name)
        self._missing = [file for file in weights if not (folder / file).exists()]
        return folder

    def _report_progress(self, done: int, total: int) -> None:
        self._reported_at = time.monotonic()
        detail = f"{self.name}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
        fraction = round(done / total, 4) if total else None
        self._report(Stage(0, "download", detail, fraction))

    def _progress_bar(self, before: int, size: int, total: int) -> type:
        """A tqdm class that reports one file's progress, after `before` bytes of earlier files.

        Xet moves two bars for a file, and may fetch a part twice, so the further bar counts.
        """
        model_files = self
        furthest = 0

        from huggingface_hub import utils  # slow to import

        class Bar(utils.tqdm):  # type: ignore[name-defined,misc]
            def __init__(self, *args: Any, **options: Any) -> None:
                super().__init__(*args, **{**options, "disable": True})
                self.done = int(options.get("initial") or 0)

            def update(self, n: float | None = 1) -> None:
                nonlocal furthest
                self.done += int(n or 0)
                furthest = min(max(furthest, self.done), size)
                if time.monotonic() - model_files._reported_at > _SECONDS_BETWEEN_REPORTS:
                    model_files._report_progress(before + furthest, total)

        return Bar


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def _whole_folder(name: str, tokenizer: bool) -> Path | None:
    """The folder with the complete model; None for a hub model that is not fully cached."""
    path = Path(name).expanduser()
    config = local_file(name, "config.json")
    if path.is_dir():
        if config is None:
            raise _no_config(name)
        if not _has_every_weight(path):
            raise _no_weights(name)
        return path
    if path.exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise SpecviewError(
            f"{name} is not a folder.", "Give the folder that holds config.json, or a hub id."
        )
    if config is None or not _has_every_weight(config.parent):
        return None
    if tokenizer and not _has_tokenizer(config.parent):
        return None
    return config.parent


def _has_tokenizer(folder: Path) -> bool:
    return any((folder / file).exists() for file in _TOKENIZERS)


def _has_every_weight(folder: Path) -> bool:
    weights = _weight_files(folder, [path.name for path in folder.iterdir()])
    return bool(weights) and all((folder / file).exists() for file in weights)


def _weight_files(folder: Path, listed: list[str]) -> list[str]:
    """The names of a model's weight files: the single one, or the shards that its index lists."""
    for file in _WEIGHTS:
        if file in listed:
            return [file]
        index = f"{file}.index.json"
        if index in listed:
            try:
                weight_map = json.loads((folder / index).read_bytes())["weight_map"]
                return sorted(set(weight_map.values()))
            except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
                raise SpecviewError(f"{folder / index} is damaged.", "Fetch it again.") from error
    return []


def _no_config(name: str) -> SpecviewError:
    return SpecviewError(
        f"{name} has no config.json, so it is not a transformers model.",
        "Name the original model, not a GGUF file or an adapter.",
    )


def _no_weights(name: str) -> SpecviewError:
    return SpecviewError(
        f"{name} lacks some or all of its weights (model.safetensors or its shards).",
        "Fetch them again, or name another model.",
    )


def _http_status(error: Exception) -> int | None:
    for candidate in (error, error.__cause__):
        response = getattr(candidate, "response", None)
        if response is not None:
            return int(response.status_code)
    return None


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turns a failed download into an error that gives the cause and the next step."""
    from huggingface_hub import errors  # slow to import

    try:
        yield
    except errors.GatedRepoError as error:
        raise SpecviewError(
            f"{name} is gated, and you have no access to it yet.",
            f"Accept its terms at {constants.ENDPOINT}/{name}, then run `hf auth login`.",
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise SpecviewError(
            f"There is no folder or hub model named {name}.",
            "Check the spelling (owner/name). For a private model, run `hf auth login`.",
        ) from error
    except Exception as error:
        from_http_library = type(error).__module__.startswith(
            ("httpx", "httpcore", "requests", "urllib3")
        )
        unreachable = ConnectionError | TimeoutError | errors.LocalEntryNotFoundError
        if status := _http_status(error):
            message = f"The hub does not give out {name} (HTTP {status})."
            next_step = _IF_DENIED if status in (401, 403, 404) else "Try again in a while."
        elif from_http_library or isinstance(error, unreachable):
            offline = isinstance(error, errors.OfflineModeIsEnabled)
            why = "HF_HUB_OFFLINE is set" if offline else "the hub cannot be reached"
            message = f"{name} is not downloaded yet, and {why}."
            next_step = _IF_OFFLINE
        elif isinstance(error, OSError):
            message = f"Cannot download {name}: {error}"
            next_step = "Try again, or point HF_HOME at another folder."
        else:
            raise
        raise SpecviewError(message, next_step, str(error)) from error
