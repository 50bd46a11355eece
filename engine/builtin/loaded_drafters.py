"""The drafters in memory. They stay loaded, so that switching back is instant."""

from collections import defaultdict
from collections.abc import Callable

from specview.engine.builtin.checkpoints.checkpoint import Checkpoint, cannot_roll_back
from specview.engine.builtin.checkpoints.device import return_unused_memory
from specview.engine.builtin.checkpoints.head_checkpoint import HEADS, HeadCheckpoint
from specview.engine.builtin.decoding.drafters import Drafter, ModelDrafter, NgramDrafter
from specview.engine.builtin.drafting import match_lengths
from specview.engine.builtin.heads.head import Head, HeadDrafter
from specview.engine.builtin.models.reader import Model, Reader
from specview.engine.machine.hub import Report
from specview.sessions.model.events import Notice, Stage
from specview.sessions.model.settings import Drafting

Described = Checkpoint | HeadCheckpoint
_Key = tuple[str | None, str | None]  # the method and the drafter


class LoadedDrafters:
    """Keeps the latest drafter of each method."""

    def __init__(
        self, target: Checkpoint, load_model: Callable[[Checkpoint], Model], report: Report
    ) -> None:
        self._target, self._load_model, self._report = target, load_model, report
        self._loaded: dict[_Key, Model | Head] = {}
        self._at_work: dict[int, dict[_Key, Drafter]] = defaultdict(dict)  # by request

    @property
    def taps(self) -> set[int]:
        """The depths at which any of them reads the target."""
        return {tap for one in self._loaded.values() if isinstance(one, Head) for tap in one.taps}

    def describe(self, drafting: Drafting) -> Described | None:
        """Refuses a drafter before its weights are fetched. None where there are no weights."""
        target, name = self._target, drafting.drafter
        if drafting.method in HEADS:
            return HeadCheckpoint(drafting.method, name or target.name, target, self._report)
        if not name:
            return None
        drafter = Checkpoint(name, target.trust_remote_code, self._report)
        drafter.check_drafts_for(target)
        if not drafter.rolls_back:
            raise cannot_roll_back(name)
        return drafter

    def load(self, drafting: Drafting, target: Model, described: Described | None = None) -> None:
        key = drafting.method, drafting.drafter
        if key in self._loaded or not (drafting.drafter or drafting.method in HEADS):
            return
        name = drafting.drafter or target.name
        self._report(Stage(0, "load", name))
        checkpoint = described or self.describe(drafting)
        loaded: Model | Head
        if isinstance(checkpoint, HeadCheckpoint):
            loaded = checkpoint.load(target)
        else:
            assert checkpoint
            loaded = self._draft_model(checkpoint, target)
        self._report(Stage(0, "load", name, 1.0))  # raises if it was given up
        replaced = [other for other in self._loaded if other[0] == drafting.method]
        for other in replaced:
            del self._loaded[other]
            for at_work in self._at_work.values():
                at_work.pop(other, None)
        self._loaded[key] = loaded
        if replaced:
            return_unused_memory()

    def for_answer(
        self, request: int, drafting: Drafting, target: Model, reader: Reader
    ) -> Drafter:
        """`reader` is the target's, for that answer."""
        if drafting.method == "ngram":
            return NgramDrafter(match_lengths(drafting), target.vocabulary)
        key, at_work = (drafting.method, drafting.drafter), self._at_work[request]
        if key not in at_work and (loaded := self._loaded.get(key)):
            if isinstance(loaded, Head):
                at_work[key] = HeadDrafter(loaded, reader)
            else:
                at_work[key] = ModelDrafter(loaded, target.vocabulary)
        return at_work.get(key) or Drafter()

    def release(self, request: int) -> None:
        self._at_work.pop(request, None)

    def _draft_model(self, checkpoint: Checkpoint, target: Model) -> Model:
        model = self._load_model(checkpoint)
        if not model.rolls_back:
            raise cannot_roll_back(model.name)
        if model.context_length < target.context_length:
            message = (
                f"{model.name} drafts only within its context of {model.context_length:,} tokens."
            )
            self._report(Notice(0, "info", message))
        return model
