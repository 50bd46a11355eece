"""The models and the open answers. Its public methods are what the child process serves."""

import platform
from collections.abc import Sequence
from typing import Literal

import torch
import transformers

from specview.engine.builtin import scoring
from specview.engine.builtin.checkpoints.checkpoint import UNLIMITED, Checkpoint, cannot_roll_back
from specview.engine.builtin.checkpoints.device import (
    best_device,
    device_name,
    pick_dtype,
    return_unused_memory,
)
from specview.engine.builtin.checkpoints.loading import check_fit, dtype_name, load
from specview.engine.builtin.decoding.answer import AnswerDecoder
from specview.engine.builtin.decoding.text import TextCodec
from specview.engine.builtin.drafting import residents_of
from specview.engine.builtin.loaded_drafters import DrafterCheckpoint, LoadedDrafters
from specview.engine.builtin.models.reader import LoadedModel
from specview.engine.builtin.models.threads import ThreadGovernor
from specview.engine.drafters import bundled
from specview.engine.live.race_scorer import RaceScorer
from specview.engine.live.source import DEFAULT_MAX_TOKENS, EngineOptions
from specview.engine.machine.download import Report
from specview.sessions.audit.scores import TokenScore
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import MAX_K, Drafting, Prompt, Sampling


class BuiltinEngine:
    """Runs the models. Its events have no time, launch or segment: the source adds those."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._answers: dict[int, AnswerDecoder] = {}
        self._threads = ThreadGovernor()
        transformers.logging.disable_progress_bar()

    def load(self, options: EngineOptions, drafting: Drafting) -> ev.LaunchReady:
        self._options = options
        self._probabilities = options.probabilities and options.kind != "measure"
        self._threads.adjust()
        target = Checkpoint(options.model, options.trust_remote_code, self._report)
        if target.tokenizer is None:
            raise SpecviewError(
                f"{target.name} has no tokenizer files.",
                "Put the model's tokenizer.json beside it.",
            )
        if drafting.method != "none" and not target.rolls_back:
            raise cannot_roll_back(target.name)
        self._device = best_device()
        self._dtype = pick_dtype(options.dtype, self._device, target.config)
        self._drafters = LoadedDrafters(target, self._load, self._report)
        drafter = self._drafters.describe(drafting)
        models = [target, drafter] if isinstance(drafter, Checkpoint) else [target]
        check_fit(models, self._device, self._dtype)
        self._vocabulary = TextCodec(target.tokenizer)
        self._target = self._load(target)
        self._scorer = RaceScorer(self._vocabulary.word)
        self._residents = residents_of(options)
        self._drafters.residents = {(other.method, other.drafter) for other in self._residents}
        self.prepare(drafting, drafter)
        for resident in self._residents:
            self.prepare(resident)
        if drafting.drafter == bundled.NAME and options.kind == "inspect":
            for other in bundled.DRAFTINGS.values():  # they are tiny, and a change is then instant
                self.prepare(other)
        return self._ready()

    def prepare(self, drafting: Drafting, described: DrafterCheckpoint | None = None) -> None:
        """Loads what that way of drafting needs, or refuses it."""
        if drafting.method != "none" and not self._target.rolls_back:
            raise cannot_roll_back(self._target.name)
        self._drafters.load(drafting, self._target, described)

    def tokenize(self, prompt: Prompt) -> list[int]:
        return self._vocabulary.encode(prompt, self._options.raw, self._options.thinking)[0]

    def open(
        self, request: int, prompt: Prompt, sampling: Sampling, max_tokens: int | None
    ) -> tuple[list[int], bool]:
        """The prompt's tokens, and whether it leaves the model thinking."""
        options, target = self._options, self._target
        tokens, thinking = self._vocabulary.encode(prompt, options.raw, options.thinking)
        if not tokens:
            raise SpecviewError("The prompt is empty.", "Give the model some text to continue.")
        if len(tokens) >= target.context_length:
            raise SpecviewError(
                f"The prompt has {len(tokens):,} tokens, and {target.name} has a context of "
                f"{target.context_length:,}, the answer included.",
                "Shorten the prompt, or pick a model with a longer context.",
            )
        answer = AnswerDecoder(
            request, tokens, sampling, max_tokens or DEFAULT_MAX_TOKENS, target, self._vocabulary
        )
        self._answers[request] = answer
        answer.reader.tap(self._drafters.taps)
        return tokens, thinking

    @torch.inference_mode()
    def advance(
        self, request: int, drafting: Drafting
    ) -> tuple[ev.Round, Literal["stop", "length"] | None]:
        """One round, and why the answer ended, if it did."""
        self._threads.adjust()
        self.prepare(drafting)
        answer = self._answers[request]
        drafter = self._drafters.for_answer(request, drafting, self._target, answer.reader)
        return answer.advance(drafter, drafting.k or 0, self._probabilities), answer.ending

    @torch.inference_mode()
    def race(self, round_: ev.Round, drafting: Drafting) -> list[ev.RaceDrafts]:
        """Scores the earlier drafts by that round. With no drafter in use, all then draft again."""
        scored = self._scorer.add_round(round_)
        request = round_.request
        answer = self._answers[request]
        if drafting.method == "none" and not answer.ending:
            drafts = []
            for racer in self._residents:
                drafter = self._drafters.for_answer(request, racer, self._target, answer.reader)
                drafts.append(answer.draft_aside(drafter, racer.k or 0))
            self._scorer.add_drafts(request, drafts)
        return scored

    @torch.inference_mode()
    def time_decode_step(self, request: int) -> float:
        return self._answers[request].time_decode_step()

    def release(self, request: int) -> list[ev.RaceDrafts]:
        """Frees the answer, and returns those of a race's drafts that its end decides."""
        self._drafters.release(request)
        self._answers.pop(request, None)
        return self._scorer.end(0, request)

    @torch.inference_mode()
    def score(self, ids: Sequence[int], start: int, top: int) -> list[TokenScore]:
        self._threads.adjust()
        return scoring.score(self._target, self._vocabulary, ids, start, top)

    @torch.inference_mode()
    def decode_greedily(self, ids: Sequence[int], count: int, top: int) -> list[TokenScore]:
        return scoring.decode_greedily(self._target, self._vocabulary, ids, count, top)

    def _load(self, checkpoint: Checkpoint) -> LoadedModel:
        self._threads.adjust()
        check_fit([checkpoint], self._device, self._dtype)
        model = load(checkpoint, self._device, self._dtype, self._report)
        return_unused_memory()
        return model

    def _ready(self) -> ev.LaunchReady:
        target = self._target
        versions = {
            "torch": torch.__version__,
            "transformers": transformers.__version__,
            "python": platform.python_version(),
            "rocm": torch.version.hip,
            "cuda": torch.version.cuda,
        }
        return ev.LaunchReady(
            t=0,
            launch=0,
            capabilities=ev.Capabilities(
                draft_text=True,
                probabilities=self._probabilities,
                timing=True,
                live_k=True,
                stepping=True,
            ),
            max_k=MAX_K,
            context_length=None if target.context_length == UNLIMITED else target.context_length,
            versions={name: str(version) for name, version in versions.items() if version},
            devices=(device_name(self._device),),
            details={"dtype": dtype_name(self._dtype), "forward pass": target.path},
        )
