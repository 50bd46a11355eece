"""What a what-if says of its own limits: why it is undecided, and which rows do not compare."""

from collections.abc import Iterator, Sequence

from specview.sessions.acceptance.configuration import runs_on_transformers
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.speed.sweep_command import what_command_lacks
from specview.sessions.text.figures import plural
from specview.sessions.whatif.sample import (
    FEWEST_TOKENS,
    RecordedRounds,
    TextSample,
)
from specview.sessions.whatif.verdict import WhatIf

_OTHER_ANSWERS = "from other answers"
_TOO_FEW_ROUNDS = "from too few rounds"
_SUFFIX_IN_A_SWEEP = (
    "A sweep may show less for suffix: it repeats its prompts, so it turns off the copying from "
    "earlier answers that a server, and this table, have."
)


def notes_on_a_higher_k(source: SettingTraffic, ks: Sequence[int]) -> Iterator[str]:
    recorded_k = len(source.tally.accepted_at)
    drafting = source.setting.drafting
    name = drafting.method or "the drafter"
    if ks and max(ks) >= recorded_k and not drafting.copies_from_text:
        yield (
            f"The rounds of {name} tell only of a k below {recorded_k}. "
            "For another, replay it with --method M=DRAFTER."
        )


def why_undecided(sample: TextSample, sources: list[RecordedRounds]) -> str:
    """Why the ranked rows are too little to choose by. Empty if they are enough."""
    more = "Record more answers, or longer ones."
    if sample.is_too_short:
        tokens = plural(sample.distinct_tokens, "token")
        return f"Without repeats there are {tokens}, and a choice takes {FEWEST_TOKENS}. {more}"
    for source in sources:
        if source.sample is sample and not source.suffices:
            return f"{_too_few_rounds(source)} {more}"
    return ""


def _too_few_rounds(source: RecordedRounds) -> str:
    rounds = plural(source.distinct_rounds, "round")
    return f"{source.traffic.label} has {rounds}, and a choice takes {source.rounds_needed}."


def why_unranked(source: RecordedRounds, sample: TextSample, undecided: str) -> str:
    """Why the source's lower ks are listed apart. Empty if they are ranked with the rest."""
    if source.sample.identity != sample.identity:
        return _OTHER_ANSWERS
    if source.suffices or undecided:
        return ""
    return _TOO_FEW_ROUNDS


def notes_on_ranking(
    sample: TextSample, replayable: TextSample, sources: list[RecordedRounds], undecided: str
) -> Iterator[str]:
    for source in sources:
        name = source.traffic.label
        rounds = plural(source.traffic.tally.rounds, "round")
        why = why_unranked(source, sample, undecided)
        if why == _OTHER_ANSWERS:
            yield (
                f"The lower ks of {name} come from its {rounds}, of other text than the ranked "
                "rows. A sweep compares them on the same prompts."
            )
        elif why:
            yield _too_few_rounds(source)
        elif source.sample is sample and replayable.spans:
            yield (
                f"So that the rows compare, all are of the text that {name} ran on: "
                f"{sample.tokens:,} of {plural(replayable.tokens, 'token')}."
            )


def notes_on_suffix(table: WhatIf) -> Iterator[str]:
    if not any(row.drafting.method == "suffix" and row.family for row in table.rows):
        return
    answers = [
        answer for answer in table.answers.answers if answer.request.id in table.sample.spans
    ]
    if runs_on_transformers(table.answers.launch):
        yield "The built-in engine has no suffix drafter. Those rows are as vLLM would draft."
    repeats = len(answers) - len({answer.tokens for answer in answers})
    if repeats:
        yield (
            f"With {plural(repeats, 'repeated answer')}, suffix decoding looks better than it "
            "would on new traffic."
        )
    if len(answers) > 1 and any(row.drafting.method == "suffix" for row in table.picks):
        yield _SUFFIX_IN_A_SWEEP


def notes_on_command(table: WhatIf) -> Iterator[str]:
    """Yields a note on what the sweep command leaves out, if anything."""
    answers = table.answers
    note = what_command_lacks(answers.launch, names_the_file=bool(answers.answers))
    if note and table.command(None):
        yield note
