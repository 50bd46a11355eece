"""The drafters in memory. They stay loaded, so that switching back is instant."""

from collections import defaultdict
from collections.abc import Callable

from specview.engine.builtin.checkpoints.checkpoint import Checkpoint, cannot_roll_back
from specview.engine.builtin.checkpoints.device import return_unused_memory
from specview.engine.builtin.checkpoints.head_checkpoint import HEADS, HeadCheckpoint
from specview.engine.builtin.decoding.drafters import Drafter, ModelDrafter, NgramDrafter
from specview.engine.builtin.drafting import match_lengths
from specview.engine.builtin.heads.head import Head, HeadDrafter
from specview.engine.builtin.models.reader import LoadedModel, ModelReader
from specview.engine.machine.download import Report
from specview.sessions.model.events import Notice, Stage
from specview.sessions.model.settings import Drafting

DrafterCheckpoint = Checkpoint | HeadCheckpoint
_Key = tuple[str | None, str | None]  # the method and the drafter


class LoadedDrafters:
    """Keeps the residents, and the latest drafter of each method."""

    def __init__(
        self, target: Checkpoint, load_model: Callable[[Checkpoint], LoadedModel], report: Report
    ) -> None:
        self._target = target
        self._load_model = load_model
        self._report = report
        self._loaded: dict[_Key, LoadedModel | Head] = {}
        self.residents: set[_Key] = set()
        self._by_request: dict[int, dict[_Key, Drafter]] = defaultdict(dict)

    @property
    def taps(self) -> set[int]:
        """The depths at which any loaded head reads the target's hidden states."""
        taps: set[int] = set()
        for drafter in self._loaded.values():
            if isinstance(drafter, Head):
                taps.update(drafter.taps)
        return taps

    def describe(self, drafting: Drafting) -> DrafterCheckpoint | None:
        """Checks the drafter's config, before any download. None for a method with no weights."""
        target = self._target
        name = drafting.drafter
        if drafting.method in HEADS:
            return HeadCheckpoint(drafting.method, name or target.name, target, self._report)
        if not name:
            return None
        drafter = Checkpoint(name, target.trust_remote_code, self._report)
        drafter.check_drafts_for(target)
        if not drafter.rolls_back:
            raise cannot_roll_back(name)
        return drafter

    def load(
        self, drafting: Drafting, target: LoadedModel, described: DrafterCheckpoint | None = None
    ) -> None:
        key = drafting.method, drafting.drafter
        if key in self._loaded or not (drafting.drafter or drafting.method in HEADS):
            return
        name = drafting.drafter or target.name
        self._report(Stage(0, "load", name))
        checkpoint = described or self.describe(drafting)
        loaded: LoadedModel | Head
        if isinstance(checkpoint, HeadCheckpoint):
            loaded = checkpoint.load(target)
        else:
            assert checkpoint
            loaded = self._draft_model(checkpoint, target)
        self._report(Stage(0, "load", name, 1.0))  # raises if the caller has abandoned this load
        replaceable = self._loaded.keys() - self.residents
        replaced = [other for other in replaceable if other[0] == drafting.method]
        for other in replaced:
            del self._loaded[other]
            for drafters in self._by_request.values():
                drafters.pop(other, None)
        self._loaded[key] = loaded
        if replaced:
            return_unused_memory()

    def for_answer(
        self, request: int, drafting: Drafting, target: LoadedModel, reader: ModelReader
    ) -> Drafter:
        """The drafter for one answer. `reader` is the target's reader for that answer."""
        if drafting.method == "ngram":
            return NgramDrafter(match_lengths(drafting), target.vocabulary)
        key = (drafting.method, drafting.drafter)
        drafters = self._by_request[request]
        if key not in drafters and (loaded := self._loaded.get(key)):
            if isinstance(loaded, Head):
                drafters[key] = HeadDrafter(loaded, reader)
            else:
                drafters[key] = ModelDrafter(loaded, target.vocabulary)
        return drafters.get(key) or Drafter()

    def release(self, request: int) -> None:
        self._by_request.pop(request, None)

    def _draft_model(self, checkpoint: Checkpoint, target: LoadedModel) -> LoadedModel:
        model = self._load_model(checkpoint)
        if not model.rolls_back:
            raise cannot_roll_back(model.name)
        if model.context_length < target.context_length:
            message = (
                f"{model.name} drafts only within its context of {model.context_length:,} tokens."
            )
            self._report(Notice(0, "info", message))
        return model
