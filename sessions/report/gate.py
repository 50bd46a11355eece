"""A gate's result, to be read in a CI log: the answer first, then every check."""

from specview.sessions.compare.changes import FIGURE_LABELS
from specview.sessions.compare.gate import Gate, GateCheck
from specview.sessions.report.comparison import LONGEST_SETTING_NAME
from specview.sessions.report.document import (
    Block,
    Cell,
    Document,
    FactList,
    Heading,
    Headline,
    Phrase,
    Sentence,
    Table,
    section,
)
from specview.sessions.report.mix import mix_blocks
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import UNKNOWN, number, plural, speed

_MARKS = {
    "passed": Phrase("ok", "good"),
    "regressed": Phrase("▼ FELL", "bad"),
    "within_noise": Phrase("≈ noise", "caution"),
    "noise_unknown": Phrase("? unsure", "caution"),
}
_HOW_TO_READ = (
    "A fall beyond its limit fails where the interval lies below zero, and is undecided where it "
    "does not. A figure's intervals hold together at 95%."
)


def gate_document(gate: Gate) -> Document:
    limits = ", ".join(f"{name} {100 * limit:g}%" for name, limit in gate.limits.items())
    blocks: list[Block] = [Heading("Gate", f"limits: {limits}"), _headline(gate)]
    for figure, label in FIGURE_LABELS.items():
        rows = [_row(check) for check in gate.checks if check.figure == figure]
        if rows:
            blocks.append(Table.of((label, "old", "new", "change", "interval", ""), rows, "<>>>>>"))
    if gate.checks:
        blocks.append(Sentence(_HOW_TO_READ, "quiet"))
    for label, mix in gate.mixes:
        blocks += mix_blocks(mix, label)
    blocks += section("Left open", [Sentence(words, bullet=True) for words in _left_open(gate)])
    changed = [
        (one_line(name, LONGEST_SETTING_NAME), f"{old or UNKNOWN} → {new or UNKNOWN}")
        for name, (old, new) in gate.changed.items()
    ]
    if changed:
        blocks += [Heading("What changed"), FactList(changed)]
    return Document(blocks)


def _headline(gate: Gate) -> Headline:
    checks = plural(len(gate.checks), "check")
    if gate.regressions:
        worst = min(gate.regressions, key=lambda check: check.change)
        reason = (
            f"{len(gate.regressions)} of {checks} failed. The {worst.figure} of "
            f"{worst.pair.old.label} fell by {-worst.change:.0%}."
        )
        return Headline("Regressed:", reason, "bad")
    if gate.problems:
        return Headline("Undecided.", gate.problems[0].message, "caution")
    return Headline("Passed:", f"in {checks}, nothing fell beyond its limit.", "good")


def _row(check: GateCheck) -> list[Cell]:
    old, new, _ = check.values
    if check.figure == "speed":
        values = [speed(old), speed(new)]
    else:
        values = [number(old, 2), number(new, 2)]
    interval = UNKNOWN
    if check.interval:
        low, high = check.interval
        interval = f"{low:+.0%} to {high:+.0%}"
    change = f"{check.change:+.1%}"
    return [check.pair.old.label, *values, change, Phrase(interval, "quiet"), _MARKS[check.verdict]]


def _left_open(gate: Gate) -> list[str]:
    sentences = []
    for which, alone in (("old", gate.only_old), ("new", gate.only_new)):
        if alone:
            labels = "; ".join(evidence.label for evidence in alone)
            sentences.append(f"Only in the {which} file, so not compared: {labels}.")
    return sentences + gate.skipped
