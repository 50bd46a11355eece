"""Model drafters, replayed over recorded answers for `specview whatif`.

The text is known, so nothing is generated: a model reads each answer in one pass. Token ids are in
strings here, one character each: see sessions/whatif/answers.py.
"""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch
import transformers

from specview.engine.builtin.checkpoints.checkpoint import Checkpoint
from specview.engine.builtin.checkpoints.device import best_device, pick_dtype
from specview.engine.builtin.checkpoints.head_checkpoint import HeadCheckpoint
from specview.engine.builtin.checkpoints.loading import check_fit, load
from specview.engine.builtin.decoding.sampler import Sampler
from specview.engine.builtin.decoding.text import TextCodec
from specview.engine.builtin.heads.dflash import DFlash
from specview.engine.builtin.heads.head import Head, HeadDrafter
from specview.engine.builtin.loaded_drafters import LoadedDrafters
from specview.engine.builtin.models.reader import LoadedModel, ModelReader
from specview.engine.builtin.models.threads import ThreadGovernor
from specview.engine.machine.download import Report
from specview.sessions.acceptance.catalogue import same_model
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import Drafting, Sampling
from specview.sessions.whatif.answers import (
    UNKNOWN_TOKEN,
    RecordedAnswer,
    RecordedAnswers,
    as_string,
)
from specview.sessions.whatif.guesses import Guesses, right_tokens
from specview.sessions.whatif.settings import DrafterFamily

_ROWS_AT_ONCE = 128  # of logits, each as wide as the vocabulary
_TRIED_FIRST = 2  # most drafts fail by then, and the rest need not be worked out
# To tell that a tokenizer is the recording's, this many tokens must decode to nearly its text.
_TOKENS_COMPARED = 100
_MIN_SIMILARITY = 0.7


class Replayer:
    def __init__(
        self, answers: RecordedAnswers, dtype: str | None, trust_remote_code: bool, report: Report
    ) -> None:
        """Fetches no weights yet. `self.answers` holds only those that a model can read."""
        transformers.logging.disable_progress_bar()
        self._report = report
        self._threads = ThreadGovernor()
        self._checkpoint = Checkpoint(answers.model, trust_remote_code, report)
        self._device = best_device()
        self._dtype = pick_dtype(dtype, self._device, self._checkpoint.config)
        self._taps: set[int] = set()
        self._last_read: tuple[RecordedAnswer, ModelReader] | None = None
        self._check_tokenizer(answers)
        self.answers = self._readable(answers)

    def family(self, drafting: Drafting) -> DrafterFamily:
        """Loads the drafter, or refuses it. Only a head needs the target's weights."""
        described = LoadedDrafters(self._checkpoint, self._load, self._report).describe(drafting)
        if isinstance(described, HeadCheckpoint):
            head = described.load(self._target)
            self._taps.update(head.taps)
            guesser = partial(self._guesses_of_head, head)
        else:
            assert described
            guesser = partial(self._guesses_of_model, self._load(described))
        name = self._checkpoint.name
        author = self.answers.launch.started.model if self.answers.launch else name
        doubt = ""
        if not same_model(author, name):
            doubt = f"{author} wrote these answers, and {name} would have written others."
        return DrafterFamily(drafting, lambda: guesser, doubt)

    @torch.inference_mode()
    def _guesses_of_model(
        self, model: LoadedModel, answer: RecordedAnswer, ks: Sequence[int]
    ) -> dict[int, Guesses]:
        """A draft model's drafts at every position, from one pass over the answer.

        One pass is enough: until a draft goes wrong, its context is the answer's own text.
        """
        self._threads.adjust()
        tokens = [min(ord(token), model.vocabulary - 1) for token in answer.with_prompt()]
        first = len(tokens) - len(answer.tokens)
        last = min(len(tokens), model.context_length) - 1
        reader = model.reader()
        choices = UNKNOWN_TOKEN  # the prefill's token is not drafted
        for start in range(first, last, _ROWS_AT_ONCE):
            end = min(start + _ROWS_AT_ONCE, last)
            logits = reader.logits(tokens[:end], end - start)[:, : self._checkpoint.vocabulary]
            choices += as_string(logits.argmax(-1).tolist())
        drafts = [""] * len(answer.tokens)
        widest = max(ks)
        for at in range(1, len(choices)):
            known = right_tokens(choices[at : at + widest], answer.tokens, at) + 1
            drafts[at] = choices[at : at + min(known, widest)].ljust(widest, UNKNOWN_TOKEN)
        return dict.fromkeys(ks, Guesses(answer.tokens, drafts))

    @torch.inference_mode()
    def _guesses_of_head(
        self, head: Head, answer: RecordedAnswer, ks: Sequence[int]
    ) -> dict[int, Guesses]:
        """A head's drafts, made only at the positions where a round starts for some k."""
        tokens = list(map(ord, answer.with_prompt()))
        count = len(answer.tokens)
        drafter = HeadDrafter(head, self._having_read(answer, tokens))
        greedy = Sampler(Sampling())
        drafts = {k: [""] * count for k in ks}
        next_round = dict.fromkeys(ks, 1)  # for each k, the position where its next round starts

        def propose(at: int, k: int) -> str:
            return as_string(drafter.propose(tokens[: len(tokens) - count + at], k, greedy).tokens)

        while (at := min(next_round.values())) < count:
            self._threads.adjust()
            due = [k for k in ks if next_round[k] == at]
            if isinstance(head, DFlash):  # a block of another width has other guesses
                proposed = {k: propose(at, k) for k in due}
            else:
                draft = propose(at, min(max(due), _TRIED_FIRST))
                if len(draft) < max(due) and answer.tokens.startswith(draft, at):
                    draft = propose(at, max(due))
                proposed = {k: draft[:k].ljust(k, UNKNOWN_TOKEN) for k in due}
            for k, draft in proposed.items():
                drafts[k][at] = draft
                next_round[k] += right_tokens(draft, answer.tokens, at) + 1
        return {k: Guesses(answer.tokens, drafts[k]) for k in ks}

    def _having_read(self, answer: RecordedAnswer, tokens: list[int]) -> ModelReader:
        """A reader of the target that has read this answer. Every head shares that one pass."""
        if self._last_read and self._last_read[0] is answer:
            return self._last_read[1]
        reader = self._target.reader()
        self._last_read = (answer, reader)
        reader.states(tokens[:-1], sorted(self._taps), len(tokens) - 1)
        return reader

    @cached_property
    def _target(self) -> LoadedModel:
        return self._load(self._checkpoint)

    def _load(self, checkpoint: Checkpoint) -> LoadedModel:
        self._threads.adjust()
        check_fit([checkpoint], self._device, self._dtype)
        return load(checkpoint, self._device, self._dtype, self._report)

    def _check_tokenizer(self, answers: RecordedAnswers) -> None:
        """Refuses a tokenizer that does not turn the recorded ids into the recorded text."""
        target = self._checkpoint
        if target.tokenizer is None:
            message = f"{target.name} has no tokenizer files."
            raise SpecviewError(message, "Put the model's tokenizer.json beside it.")
        largest_id = max(ord(max(answer.with_prompt())) for answer in answers.answers)
        if largest_id < target.vocabulary:
            longest = max(answers.answers, key=lambda answer: len(answer.tokens))
            ids = list(map(ord, longest.tokens[:_TOKENS_COMPARED]))
            decoded = target.tokenizer.decode(ids, skip_special_tokens=True)
            recorded = longest.request.text[: len(decoded)]
            similarity = difflib.SequenceMatcher(None, decoded, recorded, autojunk=False).ratio()
            if similarity >= _MIN_SIMILARITY:
                return
        raise SpecviewError(
            f"The recording's token ids are not those of {target.name}'s tokenizer.",
            "Name the model that wrote these answers with --model.",
        )

    def _readable(self, recorded: RecordedAnswers) -> RecordedAnswers:
        """The answers that a model can read again, with the others counted by cause."""
        vocabulary = TextCodec(self._checkpoint.tokenizer)
        answers = []
        left_out = Counter[str]()
        for answer in recorded.answers:
            started = answer.request.started
            if started.prompt.messages and not answer.has_prompt:
                ids = tuple(vocabulary.encode(started.prompt, False, None)[0])
                answer = replace(
                    answer, templated=ids, has_prompt=len(ids) == started.prompt_tokens
                )
            if started.lacks:
                left_out["with images, LoRA or embeddings, which a model cannot read again"] += 1
            elif not answer.prompt_ids:
                left_out["with no prompt, which a model drafter needs"] += 1
            elif len(answer.prompt_ids) + len(answer.tokens) > self._checkpoint.context_length:
                left_out[f"beyond the context of {self._checkpoint.name}"] += 1
            else:
                answers.append(answer)
        if not answers:
            causes = "; ".join(left_out)
            raise SpecviewError(f"There are only answers {causes}.", "Record other traffic.")
        return replace(recorded, answers=answers, left_out=recorded.left_out + left_out)
