"""A comparison as blocks, which `specview compare` prints and its screen draws."""

from collections.abc import Iterable

from specview.sessions.acceptance.configuration import title_of
from specview.sessions.acceptance.figures import COLUMNS, RATE
from specview.sessions.compare.comparison import Gap, SideBySide, SideDifference
from specview.sessions.compare.race import Race
from specview.sessions.compare.sides import Side
from specview.sessions.report.document import (
    Block,
    Cell,
    Document,
    FactList,
    Heading,
    Phrase,
    Sentence,
    Table,
    Words,
    section,
)
from specview.sessions.report.mix import mix_blocks
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import UNKNOWN, number, percent

HOW_TO_READ = Sentence(
    "In brackets: 95% intervals. ▲ ▼ beyond noise, ≈ within it, ? noise unknown. Accepted length "
    "is not a speed-up. A speed's interval allows for how two starts of a server differ, which "
    "`specview sweep --launches` measures.",
    "quiet",
)
_RACES_PRINTED = 3
_PROMPT_CHARACTERS = 76


def comparison_document(comparison: SideBySide) -> Document:
    sources = FactList([(side.letter, side.source) for side in comparison.sides])
    blocks: list[Block] = [Heading("Compared"), sources, figures_table(comparison)]
    blocks += traffic_blocks(comparison)
    blocks += section("Warnings", warning_blocks(caveat.message for caveat in comparison.caveats))
    blocks += [Heading("Differences"), *difference_tables(comparison), HOW_TO_READ]
    blocks += section("Acceptance by position", position_tables(comparison))
    blocks += [Heading("What differs in their configuration"), differing_facts(comparison)]
    races = comparison.races
    for count, race in enumerate(races[:_RACES_PRINTED], 1):
        blocks += [
            Heading("The same prompt, in decode time", f"{count} of {len(races)}"),
            Sentence(one_line(race.prompt.text, _PROMPT_CHARACTERS), "quiet"),
            _finish_line(race),
            Sentence(race.remark),
        ]
    return Document(blocks)


def traffic_blocks(comparison: SideBySide) -> list[Block]:
    """For captures: whether a setting's traffic changed, or how well it is drafted."""
    blocks: list[Block] = []
    for difference in comparison.like_settings:
        if mix := difference.changes.mix:
            sides = f"{_letters(difference.sides)} against {_letters(difference.references)}"
            blocks += mix_blocks(mix, f"{difference.changes.old.label}, {sides}")
    return blocks


def warning_blocks(warnings: Iterable[str]) -> list[Block]:
    return [Sentence(warning, "caution", bullet=True) for warning in warnings]


def figures_table(comparison: SideBySide) -> Table:
    columns = [column for column in COLUMNS if column is not RATE]  # it does not compare across k
    rows = []
    for side in comparison.sides:
        cells: list[Cell] = [_name(side)]
        for column in columns:
            value, note = column.value(side.figures), column.note(side.figures)
            cells.append([value, Phrase(f" {note}", "quiet")] if note else value)
        rows.append(cells)
    return Table.of(["", *(column.label for column in columns)], rows, "<" + ">" * len(columns))


def difference_tables(comparison: SideBySide) -> list[Block]:
    """Each setting against the same one in the first file, then the rest against the reference."""
    reference, alike = comparison.reference, comparison.like_settings
    rows: list[list[Cell]] = []
    judged: list[Side] = []  # against the reference, with all the launches of both
    for difference in alike:
        name = f"{_letters(difference.sides)} against {_letters(difference.references)}"
        rows.append([Phrase(name, "strong"), *_difference_cells(difference)])
        if reference in difference.references:
            judged += difference.sides
    tables: list[Block] = []
    if rows:
        tables.append(Table.of(["the same setting", "accepted length", "speed"], rows, "<<<"))
    rows = []
    references = comparison.launches_of(reference)
    if len(references) == len(comparison.sides):  # its launches are all that there is to compare
        references = [reference]
    for difference in comparison.differences:
        if difference.side not in judged and difference.side not in references:
            title = f" {title_of(difference.side.segment)}"
            rows.append(
                [
                    [Phrase(_letters(difference.sides), "strong"), title],
                    *_difference_cells(difference),
                ]
            )
            judged += difference.sides  # a setting's launches share one row
    if rows:
        titles = [f"against {_letters(references)}", "accepted length", "speed"]
        tables.append(Table.of(titles, rows, "<<<"))
    return tables


def position_tables(comparison: SideBySide) -> list[Block]:
    """A row for each side and position, so that any k and any number of sides fit."""
    gaps = {
        difference.side.letter: difference.per_position for difference in comparison.differences
    }
    curves = [(side, side.figures.position_estimates) for side in comparison.sides]
    rows: list[list[Cell]] = []
    for at in range(max(len(curve) for _, curve in curves)):
        label = str(at + 1)
        for side, curve in curves:
            if at < len(curve) and (rate := curve[at]):
                bounds = Phrase(f" ({percent(rate.low)}–{percent(rate.high)})", "quiet")
                own = gaps.get(side.letter, [])
                gap = _gap_words(own[at], "{:+.0%}") if at < len(own) else ""
                rows.append([label, _name(side), [percent(rate.value), bounds], gap])
                label = ""
    titles = ["position", "", "accepted", f"against {comparison.reference.letter}, in points"]
    return [Table.of(titles, rows, "><><")] if rows else []


def differing_facts(comparison: SideBySide) -> Block:
    """Each differing part, with a line for each of its values and the sides that have it."""
    rows: list[tuple[str, Words]] = []
    for name, values in comparison.differing.items():
        label = one_line(name, 28)
        for value in dict.fromkeys(values):
            sides = [
                side for side, own in zip(comparison.sides, values, strict=True) if own == value
            ]
            rows.append((label, [Phrase(_letters(sides), "strong"), f": {value or UNKNOWN}"]))
            label = ""
    return FactList(rows) if rows else Sentence("Nothing that was recorded.")


def _finish_line(race: Race) -> Table:
    rows: list[list[Cell]] = [
        [
            _name(lane.side),
            f"{lane.seconds:.2f}",
            number(lane.request.tokens),
            number(len(lane.request.rounds)),
        ]
        for lane in sorted(race.lanes, key=lambda lane: lane.seconds)
    ]
    return Table.of(["", "seconds", "tokens", "rounds"], rows, "<>>>")


def _name(side: Side) -> Words:
    return [Phrase(side.letter, "strong"), f" {title_of(side.segment)}"]


def _letters(sides: Iterable[Side]) -> str:
    return " ".join(side.letter for side in sides)


def _difference_cells(difference: SideDifference) -> list[Cell]:
    speed = _gap_words(difference.speed_ratio, "{:.2f}", "×")
    if difference.speed_ratio:
        speed.append(Phrase(f" {difference.speed_kind}", "quiet"))
    return [_gap_words(difference.accepted_length, "{:+.2f}"), speed]


def _gap_words(gap: Gap | None, pattern: str, unit: str = "") -> list[str | Phrase]:
    if gap is None:
        return [Phrase(UNKNOWN, "quiet")]
    value = pattern.format(gap.value) + unit
    if gap.beyond_noise is None:
        return [f"? {value}"]
    if not gap.beyond_noise:
        marked = Phrase(f"≈ {value}")
    elif gap.value > gap.neutral:
        marked = Phrase(f"▲ {value}", "good")
    else:
        marked = Phrase(f"▼ {value}", "bad")
    return [marked, Phrase(f" ({pattern.format(gap.low)} to {pattern.format(gap.high)})", "quiet")]
