"""One answer in the making: runs its rounds, and tells of each as an event."""

from typing import Literal

import torch
from msgspec.structs import replace
from torch import Tensor

from specview.engine.builtin.decoding.drafters import Drafter
from specview.engine.builtin.decoding.round import Outcome, run_round
from specview.engine.builtin.decoding.sampler import Sampler
from specview.engine.builtin.decoding.text import Vocabulary
from specview.engine.builtin.models.reader import Model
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
        target: Model,
        vocabulary: Vocabulary,
    ) -> None:
        self.tokens = list(prompt)
        self.prompt_length = len(prompt)
        self.ending: Literal["stop", "length"] | None = None
        self._request = request
        self._limit = min(len(prompt) + max_tokens, target.context_length)
        self._target, self.reader = target, target.reader()
        self._sampling, self._sampler = sampling, Sampler(sampling)
        self._vocabulary = vocabulary
        self._place = vocabulary.place_after(prompt)

    def advance(self, drafter: Drafter, k: int, probabilities: bool) -> Round:
        """The event's time, segment and seconds are the caller's to fill in."""
        prefill = len(self.tokens) == self.prompt_length
        room = 0 if prefill else self._target.context_length - len(self.tokens) - 1
        outcome = run_round(self.tokens, self.reader, drafter, min(k, room), self._sampler)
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

    def time_plain_step(self) -> float:
        """What the next token would cost with no drafter. The answer is left as it was."""
        length = self.reader.length
        outcome = run_round(self.tokens, self.reader, Drafter(), 0, Sampler(self._sampling))
        self.reader.roll_back(length)
        return outcome.draft_seconds + outcome.verify_seconds

    def _keep(self, outcome: Outcome) -> Round:
        draft, accepted = outcome.draft.tokens, outcome.accepted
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

        spell, last = self._vocabulary.spell, kept - 1 if self.ending else -1
        texts, places = [], [self._place]
        for i, token in enumerate(draft):
            text, place = spell(places[-1], token, i == last and i < accepted)
            texts.append(text)
            places.append(place)
        token_text, self._place = spell(places[accepted], outcome.token, accepted == last)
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

    def _with_probabilities(self, event: Round, outcome: Outcome) -> Round:
        """The models' own, before temperature."""
        p = outcome.logits.softmax(-1)
        event = replace(
            event,
            target_probs=_chances(p, event.draft_ids),
            token_prob=_brief(float(p[outcome.accepted, outcome.token])),
            target_top=self._alternatives(p),
        )
        if not outcome.draft.logits:
            return event
        q = torch.stack(outcome.draft.logits).softmax(-1)
        return replace(
            event, drafter_probs=_chances(q, event.draft_ids), drafter_top=self._alternatives(q)
        )

    def _alternatives(self, rows: Tensor) -> tuple[tuple[Alternative, ...], ...]:
        chances, tokens = rows.topk(min(ALTERNATIVES, rows.shape[1]))
        word = self._vocabulary.word
        return tuple(
            tuple(Alternative(t, word(t), _brief(chance)) for t, chance in zip(*row, strict=True))
            for row in zip(tokens.tolist(), chances.tolist(), strict=True)
        )


def _chances(rows: Tensor, tokens: tuple[int, ...]) -> tuple[float, ...]:
    return tuple(_brief(float(rows[i, token])) for i, token in enumerate(tokens))


def _brief(probability: float) -> float:
    return float(f"{probability:.5g}")
