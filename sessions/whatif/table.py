"""What `specview whatif` and the app show: the settings in order, and what to measure next."""

import itertools
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from specview.sessions.analysis.advice.model import Point, predict
from specview.sessions.analysis.configuration import flags_of, runs_on_transformers
from specview.sessions.analysis.segment_figures import Figures, figures_of
from specview.sessions.analysis.speed.speedups import speedups
from specview.sessions.figures import plural
from specview.sessions.redact import HIDDEN
from specview.sessions.segment import Segment
from specview.sessions.session import Session
from specview.sessions.settings import Drafting
from specview.sessions.tally import Tally
from specview.sessions.whatif.answers import Answers, Progress, answers_of, no_progress
from specview.sessions.whatif.rows import Replay, Row, lower_k_rows
from specview.sessions.whatif.settings import USUAL_KS, Family, ngram_families, suffix_family

WORTH_MEASURING = 1.05  # tokens a round; below that, no drafter earns its cost
_MOST_OF_THE_GAIN, _NO_GAIN = 0.9, 0.005
_METHODS_CONFIRMED = 2
_SUFFIX_IN_A_SWEEP = (
    "A sweep may show less for suffix: it repeats its prompts, so it turns off the copying from "
    "earlier answers that a server, and this table, have."
)


@dataclass(frozen=True)
class WhatIf:
    rows: list[Row]  # the best first
    recorded: list[Figures]  # what really ran with a drafter
    answers: Answers
    notes: list[str]

    def name(self, of: Row | Figures) -> str:
        """Without k, and as short as tells it from the others."""
        figures, match = (of.figures, of.match) if isinstance(of, Row) else (of, "")
        everything = [*(row.figures for row in self.rows), *self.recorded]
        rivals = {one.drafter or "" for one in everything if one.method == figures.method}
        drafter = (figures.drafter or "") * (len(rivals) > 1)
        if len({*map(_last_part, rivals)}) == len(rivals):
            drafter = _last_part(drafter)
        return " ".join(filter(None, (figures.method or "the drafter", drafter, match)))

    @property
    def has_speedups(self) -> bool:
        return any(row.speedup for row in self.rows)

    @property
    def headline(self) -> tuple[str, str]:
        """The answer, and what it does not say."""
        best = self.picks[0]
        name = f"{self.name(best)} at k={best.drafting.k}"
        among = "on this engine" if runs_on_transformers(self.answers.launch) else "of these"
        gives = f"{'about ' * (not best.exact)}{best.per_round:.2f} tokens a round"
        if best.speedup:
            verdict = "" if best.speedup > 1 else ", so it would not pay"
            predicted = f"Its predicted speed-up is {best.speedup:.2f}×{verdict}."
            return f"The best {among} is {name}, with {gives}.", predicted
        if best.per_round < WORTH_MEASURING:
            return (
                f"None of these would help: {name} gives only {gives}.",
                "Plain decoding gives 1.00.",
            )
        return (
            f"The most promising {among} is {name}, with {gives}.",
            "That is not a speed-up, since a round costs more than a plain step.",
        )

    @property
    def picks(self) -> list[Row]:
        """Of each of the best methods: its fastest, or the least k that has most of its gain."""
        methods: dict[object, list[Row]] = {}
        for row in self.rows:
            methods.setdefault(_drafter(row.drafting), []).append(row)
        picks = [_pick(rows) for rows in methods.values()]
        if runs_on_transformers(self.answers.launch):
            picks = [row for row in picks if row.drafting.method != "suffix"] or picks
        picks.sort(key=lambda row: (row.speedup or 1) < 1)  # a predicted loss yields to the untimed
        picks = picks[:_METHODS_CONFIRMED]
        return [row for row in picks if row.per_round >= WORTH_MEASURING] or picks[:1]

    def command(self, recording: str | None) -> str | None:
        """The sweep that would confirm the picks. `recording` is a file that has the requests."""
        picks = [row.drafting for row in self.picks if row.drafting.method]
        if not picks or self.picks[0].per_round < WORTH_MEASURING:
            return None
        model = self.answers.model.lstrip("-") or "MODEL"
        words = ["specview", "sweep", model]
        for pick in picks:
            words += ["--method", "=".join(filter(None, (pick.method, pick.drafter)))]
        ks = {k for pick in picks if pick.k for k in (pick.k, (pick.k + 1) // 2)}
        ks |= {row.source.drafting.k for row in self.picks if row.source and row.source.drafting.k}
        words += ["-k", ",".join(map(str, sorted(ks)))]
        if options := {key: value for pick in picks for key, value in pick.options.items()}:
            words += ["--speculative-config", msgspec.json.encode(options).decode()]
        words += ["--prompts", recording] if recording else []
        flags = [word for flag in self._flags or () if _is_repeatable(flag) for word in flag]
        return shlex.join([*words, "--", *flags] if flags else words)

    @property
    def _flags(self) -> list[list[str]] | None:
        """The user's own, of the recorded launch. None for a server that specview did not start."""
        launch = self.answers.launch
        started_here = runs_on_transformers(launch) or (
            launch and "serve" in launch.started.command
        )
        return flags_of(launch) if launch and started_here else None

    def on_command(self) -> Iterator[str]:
        if not self.command(None):
            return
        if self._flags is None:
            yield "To measure it as you serve it, add your vLLM's flags to the command, after --."
        elif lost := [flag[0] for flag in self._flags if not _is_repeatable(flag)]:
            yield f"The recorded launch also had {', '.join(lost)}: add that yourself."

    def as_json(self, recording: str | None) -> dict[str, Any]:
        return {
            "model": self.answers.model or None,
            "answers": len(self.answers.answers),
            "settings": [row.as_json() for row in self.rows],
            "recorded": [figures.as_json() for figures in self.recorded],
            "notes": self.notes,
            "command": self.command(recording),
        }


def usual_families(session: Session, answers: Answers) -> list[Family]:
    """Those that need nothing but the recording."""
    return [*ngram_families(session, answers.launch), suffix_family(session, answers.launch)]


def what_if(
    session: Session,
    answers: Answers | None = None,
    families: Sequence[Family] | None = None,
    ks: Sequence[int] = (),
    estimated: Callable[[Drafting], bool] = lambda _: True,
    progress: Progress = no_progress,
) -> WhatIf:
    """`estimated` picks the recorded drafters whose lower ks are wanted."""
    answers = answers or answers_of(session, progress)
    families = usual_families(session, answers) if families is None else families
    replays = [Replay(family, answers, ks or USUAL_KS) for family in families if answers.answers]
    total, done, rows = len(replays) * answers.tokens, 0, list[Row]()
    for answer, replay in itertools.product(answers.answers, replays):
        progress("replaying", done / total)
        replay.add(answer)
        done += len(answer.tokens)
    for replay in replays:
        rows += replay.rows() if ks else _while_k_gains(replay.rows())
    drafted = [one for one in session.segments.values() if one.tally.drafted]
    replayed = {_drafter(row.drafting) for row in rows if row.exact or not row.drafting.copies}
    too_high = []
    for source in _longest_drafts(session):
        drafting, top = source.drafting, len(source.tally.accepted_at)
        if estimated(drafting) and _drafter(drafting) not in replayed:
            ran = {
                one.drafting.k for one in drafted if _drafter(one.drafting) == _drafter(drafting)
            }
            lower = {k for k in ks or {*USUAL_KS, 2, top - 1} - ran if k and k < top}
            rows += lower_k_rows(session, source, sorted(lower))
            if ks and max(ks) >= top and not drafting.copies:
                name = drafting.method or "the drafter"
                too_high.append(
                    f"The rounds of {name} tell only of a k below {top}. For another, replay it "
                    "with --method M=DRAFTER."
                )
    rows, on_speed = _with_speedups(session, rows)
    timed = all(row.speedup is not None for row in rows)
    rows.sort(key=lambda row: (-(row.speedup or 0) * timed, -row.per_round, row.drafting.k))
    doubts = dict.fromkeys(doubt for row in rows for doubt in row.doubts)
    notes = [*(answers.notes() if families else ()), *doubts, *too_high, *on_speed]
    found = WhatIf(rows, [figures_of(session, one) for one in drafted], answers, notes)
    if any(row.drafting.method == "suffix" and row.family for row in rows):
        notes.extend(_on_suffix(found))
    notes.extend(found.on_command())
    return found


def _is_repeatable(flag: list[str]) -> bool:
    """Not a hidden secret. And trust in a model's code is never taken over from a file."""
    return HIDDEN not in " ".join(flag) and not flag[0].startswith("--tru")


def _on_suffix(found: WhatIf) -> Iterator[str]:
    answers = found.answers.answers
    if runs_on_transformers(found.answers.launch):
        yield "The built-in engine has no suffix drafter. Those rows are as vLLM would draft."
    if repeats := len(answers) - len({one.tokens for one in answers}):
        yield f"Suffix is flattered by {plural(repeats, 'answer')} that had been given before."
    if len(answers) > 1 and any(row.drafting.method == "suffix" for row in found.picks):
        yield _SUFFIX_IN_A_SWEEP


def _while_k_gains(rows: list[Row]) -> list[Row]:
    """Of one family, in order of k. A larger k that adds next to nothing is not worth a line."""
    pairs = itertools.pairwise(rows)
    return rows[:1] + [row for lower, row in pairs if row.per_round > lower.per_round + _NO_GAIN]


def _pick(rows: list[Row]) -> Row:
    if timed := [row for row in rows if row.speedup]:
        return max(timed, key=lambda row: row.speedup or 0)
    enough = 1 + _MOST_OF_THE_GAIN * (rows[0].per_round - 1)
    return min((row for row in rows if row.per_round >= enough), key=lambda r: r.drafting.k or 0)


def _longest_drafts(session: Session) -> list[Segment]:
    """For each recorded drafter, the segment with the largest k and, of those, the most rounds."""
    known = [
        segment
        for segment in session.segments.values()
        if segment.tally.rounds and segment.tally.rounds_known and segment.tally.positions_known
    ]
    known.sort(key=lambda segment: (len(segment.tally.accepted_at), segment.tally.rounds))
    return list({_drafter(one.drafting): one for one in known}.values())


def _timed(session: Session) -> list[tuple[Drafting, Point, Segment]]:
    """The measured speed-ups. Of a sweep with several loads or variants, those of its first."""
    found = []
    for one in speedups(session):
        segments = [session.segments[number] for number in one.segments]
        tally = Tally.total(segment.tally for segment in segments)
        rounds = sum(segment.tokens_and_rounds[1] for segment in segments) or tally.rounds
        if one.drafting.k and tally.rounds and tally.positions_known:
            rates = tuple(count / rounds for count in tally.accepted_at)
            found.append((one.drafting, Point(one.drafting.k, one.value, rates), segments[0]))
    found = [one for one in found if one[2].trials] or found  # clean launches are better evidence
    return [one for one in found if one[2].started.point == found[0][2].started.point]


def _with_speedups(session: Session, rows: list[Row]) -> tuple[list[Row], list[str]]:
    """Tokens a round over the measured cost of a round, and a note that says so."""
    timed, predicted = _timed(session), []
    for row in rows:
        points = (
            point for drafting, point, _ in timed if _drafter(drafting) == _drafter(row.drafting)
        )
        at = next((one for one in predict(points) if one.k == row.drafting.k), None)
        if at and at.speedup and at.accepted_length:
            cost = max(at.accepted_length / at.speedup, 1)  # less than a plain step is noise
            row = replace(row, speedup=row.per_round / cost)
        predicted.append(row)
    if not any(row.speedup for row in predicted):
        return rows, []
    point = timed[0][2].started.point
    where = ", ".join(filter(None, (point.variant, point.load, point.length)))
    note = (
        "A speed-up is a prediction, from what a round of that method was measured to cost"
        f"{f' ({where})' * bool(where)}. There is none above the largest k that was timed."
    )
    return predicted, [note]


def _drafter(drafting: Drafting) -> tuple[str | None, str | None]:
    return drafting.method, drafting.drafter


def _last_part(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
