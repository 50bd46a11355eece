"""A gate's result, to be read in a CI log: the answer first, then every check."""

from rich.console import Console
from rich.text import Text

from specview.inspector.printing.page import PALETTE, Cell, Page
from specview.sessions.compare.gate import Check, Gate
from specview.sessions.compare.gated import FIGURES
from specview.sessions.figures import UNKNOWN, number, plural, speed
from specview.sessions.text import one_line

_MARKS = {
    "passed": ("ok", PALETTE.green),
    "regressed": ("▼ FELL", f"bold {PALETTE.red}"),
    "within_noise": ("≈ noise", PALETTE.yellow),
    "noise_unknown": ("? unsure", PALETTE.yellow),
}
_HOW_TO_READ = (
    "A check fails where the fall is larger than its limit and the interval lies below zero. "
    "The intervals hold together at 95%."
)


def print_gate(console: Console, gate: Gate) -> None:
    page = Page(console)
    limits = ", ".join(f"{name} {100 * limit:g}%" for name, limit in gate.limits.items())
    page.heading("Gate", f"limits: {limits}")
    page.say(_answer(gate))
    for name, figure in FIGURES.items():
        if checks := [check for check in gate.checks if check.figure == name]:
            page.gap()
            header = (figure.label, "old", "new", "change", "interval", "")
            page.table(header, map(_row, checks), "<>>>>>")
    if gate.checks:
        page.gap()
        page.say(Text(_HOW_TO_READ, "dim"))
    if remarks := _remarks(gate):
        page.heading("Left open")
        for remark in remarks:
            page.say(remark, Text("! ", PALETTE.yellow))
    if changed := gate.changed:
        page.heading("What changed")
        page.facts(
            [
                (one_line(name, 28), f"{old or UNKNOWN} → {new or UNKNOWN}")
                for name, (old, new) in changed.items()
            ]
        )


def _answer(gate: Gate) -> Text:
    checks = plural(len(gate.checks), "check")
    if gate.regressions:
        worst = min(gate.regressions, key=lambda check: check.change)
        word, colour = "Regressed", PALETTE.red
        rest = (
            f"{len(gate.regressions)} of {checks} failed. The {worst.figure} of "
            f"{worst.pair.old.title} fell by {-worst.change:.0%}."
        )
    elif gate.problems:
        word, colour, rest = "Not decided", PALETTE.yellow, "these files allow no verdict."
    else:
        word, colour = "Passed", PALETTE.green
        rest = f"in {checks}, nothing fell beyond both its limit and noise."
        if blurred := sum(check.verdict == "within_noise" for check in gate.checks):
            colour, rest = PALETTE.yellow, f"{rest} But {blurred} fell beyond the limit alone."
    return Text.assemble((f"{word}: ", f"bold {colour}"), one_line(rest))


def _row(check: Check) -> list[Cell]:
    both = (check.old, check.new)
    values = map(speed, both) if check.figure == "speed" else (number(one, 2) for one in both)
    interval = " to ".join(f"{end:+.0%}" for end in check.interval or ()) or UNKNOWN
    return [
        check.pair.old.title,
        *values,
        f"{check.change:+.1%}",
        Text(interval, PALETTE.muted),
        Text(*_MARKS[check.verdict]),
    ]


def _remarks(gate: Gate) -> list[str]:
    remarks = [
        f"The {check.figure} of {check.pair.old.title} fell by more than its limit, but within "
        "noise. More prompts and repeats would tell."
        for check in gate.checks
        if check.verdict == "within_noise"
    ]
    alone = {"old": gate.only_old, "new": gate.only_new}
    remarks += [
        f"Only in the {which} file, so not compared: {'; '.join(one.title for one in settings)}."
        for which, settings in alone.items()
        if settings
    ]
    return remarks + gate.skipped
