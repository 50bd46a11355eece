"""Generates one answer round by round, and describes each round as an event."""

from typing import Literal

import torch
from msgspec.structs import replace
from torch import Tensor

from specview.engine.builtin.decoding.drafters import Drafter
from specview.engine.builtin.decoding.round import RoundOutcome, run_round
from specview.engine.builtin.decoding.sampler import Sampler
from specview.engine.builtin.decoding.text import TextCodec
from specview.engine.builtin.models.reader import LoadedModel
from specview.sessions.model.events import Alternative, Round
from specview.sessions.model.settings import Sampling

ALTERNATIVES = 5


class AnswerDecoder:
    def __init__(
        self,
        request: int,
        prompt: list[int],
        sampling: Sampling,
        max_tokens: int,
        target: LoadedModel,
        vocabulary: TextCodec,
    ) -> None:
        self.tokens = list(prompt)
        self.prompt_length = len(prompt)
        self.ending: Literal["stop", "length"] | None = None
        self._request = request
        self._limit = min(len(prompt) + max_tokens, target.context_length)
        self._target = target
        self.reader = target.reader()
        self._sampling = sampling
        self._sampler = Sampler(sampling)
        self._vocabulary = vocabulary
        self._place = vocabulary.place_after(prompt)

    def advance(self, drafter: Drafter, k: int, probabilities: bool) -> Round:
        """Runs one round. The caller fills in the event's time, segment and seconds."""
        prefill = len(self.tokens) == self.prompt_length
        max_k = 0 if prefill else self._target.context_length - len(self.tokens) - 1
        outcome = run_round(self.tokens, self.reader, drafter, min(k, max_k), self._sampler)
        if prefill and k:
            drafter.prefill(self.tokens)
        event = self._keep(outcome)
        if not prefill:
            event = replace(
                event,
                draft_seconds=round(outcome.draft_seconds, 6),
                verify_seconds=round(outcome.verify_seconds, 6),
            )
        return self._with_probabilities(event, outcome) if probabilities else event

    def draft_aside(self, drafter: Drafter, k: int) -> list[int]:
        """A drafter's greedy guess at what comes next. It is never verified."""
        max_k = self._target.context_length - len(self.tokens) - 1
        greedy = Sampler(replace(self._sampling, temperature=0))
        draft = drafter.propose(self.tokens, min(k, max_k), greedy)
        drafter.roll_back(len(self.tokens))
        return draft.tokens

    def time_decode_step(self) -> float:
        """What the next token would cost with no drafter. The answer is left as it was."""
        length = self.reader.length
        outcome = run_round(self.tokens, self.reader, Drafter(), 0, Sampler(self._sampling))
        self.reader.roll_back(length)
        return outcome.draft_seconds + outcome.verify_seconds

    def _keep(self, outcome: RoundOutcome) -> Round:
        """Adds the round's tokens to the answer, up to a stop token or the length limit."""
        draft = outcome.draft.tokens
        accepted = outcome.accepted
        kept = 0
        for token in (*draft[:accepted], outcome.token):
            self.tokens.append(token)
            kept += 1
            if token in self._target.stop_tokens:
                self.ending = "stop"
            elif len(self.tokens) == self._limit:
                self.ending = "length"
            if self.ending:
                break

        # Every draft token gets its text, rejected ones too. The target's own token then goes on
        # from the last accepted one.
        spell = self._vocabulary.spell
        final = kept - 1 if self.ending else None  # the index of the answer's last token
        texts = []
        places = [self._place]
        for i, token in enumerate(draft):
            text, place = spell(places[-1], token, last=i == final and i < accepted)
            texts.append(text)
            places.append(place)
        token_text, self._place = spell(places[accepted], outcome.token, last=accepted == final)
        special = self._vocabulary.special
        return Round(
            t=0,
            request=self._request,
            segment=0,
            drafted=len(draft),
            accepted=accepted,
            cut=accepted + 1 - kept,
            draft_ids=tuple(draft),
            draft_text=tuple(texts),
            token_id=outcome.token,
            token_text=token_text,
            special=tuple(i for i, token in enumerate((*draft, outcome.token)) if token in special),
        )

    def _with_probabilities(self, event: Round, outcome: RoundOutcome) -> Round:
        """Adds the target's and the drafter's probabilities, as they are before temperature."""
        p = outcome.logits.softmax(-1)
        event = replace(
            event,
            target_probs=_probabilities_of(p, event.draft_ids),
            token_prob=_rounded(float(p[outcome.accepted, outcome.token])),
            target_top=self._alternatives(p),
        )
        if not outcome.draft.logits:
            return event
        q = torch.stack(outcome.draft.logits).softmax(-1)
        return replace(
            event,
            drafter_probs=_probabilities_of(q, event.draft_ids),
            drafter_top=self._alternatives(q),
        )

    def _alternatives(self, rows: Tensor) -> tuple[tuple[Alternative, ...], ...]:
        """The likeliest tokens of each row of probabilities."""
        probabilities, tokens = rows.topk(min(ALTERNATIVES, rows.shape[1]))
        result = []
        for row_tokens, row_probabilities in zip(
            tokens.tolist(), probabilities.tolist(), strict=True
        ):
            row = [
                Alternative(token, self._vocabulary.word(token), _rounded(probability))
                for token, probability in zip(row_tokens, row_probabilities, strict=True)
            ]
            result.append(tuple(row))
        return tuple(result)


def _probabilities_of(rows: Tensor, tokens: tuple[int, ...]) -> tuple[float, ...]:
    return tuple(_rounded(float(rows[i, token])) for i, token in enumerate(tokens))


def _rounded(probability: float) -> float:
    return float(f"{probability:.5g}")
