"""Estimates an answer's rounds from the chunks of its stream, where no probe reports them."""

from specview.engine.vllm.client.completions import CompletionChoice, estimate_rounds
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.sessions.model.events import Round

_MAX_TOKEN_ID = 2**53  # the largest integer that a recording holds


class RoundEstimator:
    """Follows one stream. With an empty vocabulary, the server's own text is used."""

    def __init__(self, transcript: Transcript, vocabulary: Vocabulary) -> None:
        self.last_time: float | None = None  # when the last chunk with tokens arrived
        self._transcript = transcript
        self._vocabulary = vocabulary

    def rounds_of(self, chunk: CompletionChoice, t: float, segment: int, k: int) -> list[Round]:
        """Adds a chunk that arrived at `t` to the transcript, and returns its rounds.

        A chunk that does not say how many tokens it has is shown as one token, with no timing.
        """
        ids = chunk.token_ids or []
        has_token_count = ids or chunk.pieces
        if not has_token_count and not chunk.words:
            return []
        seconds = None
        if has_token_count and self.last_time is not None:
            seconds = round(t - self.last_time, 6)
        self.last_time = t

        for token in ids:
            if not 0 <= token <= _MAX_TOKEN_ID:
                ids = []
        texts = self._transcript.append(self._vocabulary, ids) or chunk.token_texts
        request = self._transcript.request
        special = self._vocabulary.special
        return estimate_rounds(t, request, segment, ids, texts, k, seconds, special)
