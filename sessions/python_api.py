"""A file's figures as lists of plain dicts, which `pandas.DataFrame` takes as they are."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from specview.sessions.acceptance.breakdown import Split, breakdown, traffic_with_drafts
from specview.sessions.acceptance.rejections import AnswerCursor, is_filler, miss_of
from specview.sessions.advice.advisor import advise
from specview.sessions.inputs import load_file
from specview.sessions.model.events import Round
from specview.sessions.model.tokens import Fate, probabilities_of, tokens_of
from specview.sessions.report.summary import summary
from specview.sessions.store.examples import recording_named
from specview.sessions.text.figures import plural

Record = dict[str, Any]
_NOT_REJECTED: Record = dict.fromkeys(
    ("wanted_text", "wanted_id", "wanted_prob", "wanted_kind", "miss", "filler")
)


class Results:
    """What `specview.sessions.load` returns for one file."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = recording_named(Path(path).expanduser())
        loaded = load_file(self.path)
        self.kind = loaded.kind
        self.session = loaded.session
        self.warnings = loaded.warnings
        for warning in self.warnings:
            warnings.warn(warning, stacklevel=3)

    def __repr__(self) -> str:
        segments = plural(len(self.session.segments), "segment")
        requests = plural(len(self.session.requests), "request")
        return f"<specview {self.kind} {self.path.name}: {segments}, {requests}>"

    @cached_property
    def summary(self) -> Record:
        """What `specview report --json` prints."""
        return summary(self.session)

    @property
    def settings(self) -> list[Record]:
        """Each setting's whole traffic, with the keys of a segment."""
        return list(self.summary["settings"])

    @property
    def segments(self) -> list[Record]:
        return list(self.summary["segments"])

    @property
    def requests(self) -> list[Record]:
        return list(self.summary["requests"])

    @property
    def findings(self) -> list[Record]:
        return list(self.summary["findings"])

    def rounds(self) -> Iterator[Record]:
        """Yields every round, request by request, with the fields of a recording."""
        for request in self.session.requests.values():
            for index, round_ in enumerate(request.rounds):
                yield {"round": index, **asdict(round_)}

    def tokens(self) -> Iterator[Record]:
        """Every drafted token and every token of the target's, with what became of it."""
        for request in self.session.requests.values():
            reader = AnswerCursor(request.id)
            for round_ in request.rounds:
                where = {"request": request.id, "round": reader.index, "segment": round_.segment}
                for token in tokens_of(round_):
                    target, drafter = probabilities_of(token, round_)
                    record = {**where, **token._asdict(), "fate": token.fate.value}
                    record |= {"target_prob": target, "drafter_prob": drafter}
                    if token.fate is Fate.REJECTED:
                        record |= self._rejection(reader, round_)
                    else:
                        record |= _NOT_REJECTED
                    yield record
                reader.move_past(round_)

    def breakdown(self, by: str) -> list[Record]:
        """Splits each setting's traffic. `segment` names the setting, as it does in `settings`.

        `by` is prompt, category, sampling, kind, temperature, turn, position,
        context, thinking or code.
        """
        splits = {split.name.lower(): split for split in Split}
        if by not in splits:
            raise ValueError(f"cannot split by {by!r}: choose from {', '.join(splits)}")
        records = []
        for traffic in traffic_with_drafts(self.session):
            for row in breakdown(self.session, traffic).rows(splits[by]):
                records.append(
                    {
                        "segment": traffic.whole.id,
                        "setting": traffic.label,
                        by: row.label,
                        "rounds": row.rounds,
                        "drafted": row.drafted,
                        "accepted": row.accepted,
                        "acceptance_rate": row.rate,
                    }
                )
        return records

    def advice(self, *others: "Results") -> Record:
        """What `specview advise --json` prints for this file and the others."""
        return advise((str(results.path), results.session) for results in (self, *others)).as_json()

    def _rejection(self, reader: AnswerCursor, round_: Round) -> Record:
        wanted = tokens_of(round_)[-1]
        kind = reader.wanted_kind(round_)
        miss = miss_of(round_)
        return {
            "wanted_text": wanted.text,
            "wanted_id": wanted.token_id,
            "wanted_prob": round_.token_prob,
            "wanted_kind": kind.value if kind else None,
            "miss": miss.value if miss else None,
            "filler": is_filler(self.session, round_, reader.previous),
        }
