"""A comparison as blocks, which `specview compare` prints and its screen draws."""

from collections.abc import Iterable

from specview.sessions.acceptance.configuration import title_of
from specview.sessions.acceptance.figures import COLUMNS, RATE
from specview.sessions.compare.comparison import Gap, SideBySide, SideDifference
from specview.sessions.compare.evidence import pooled_with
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
LONGEST_SETTING_NAME = 28  # of a flag or a variable, in characters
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
            _finishing_times(race),
            Sentence(race.remark),
        ]
    return Document(blocks)


def traffic_blocks(comparison: SideBySide) -> list[Block]:
    """For captures: whether a setting's traffic changed, or how well it is drafted."""
    blocks: list[Block] = []
    for difference in comparison.like_settings:
        if mix := difference.changes.mix:
            blocks += mix_blocks(mix, f"{difference.changes.old.label}, {_against(difference)}")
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
    return _same_setting_table(comparison) + _against_reference_table(comparison)


def _same_setting_table(comparison: SideBySide) -> list[Block]:
    rows: list[list[Cell]] = []
    for difference in comparison.like_settings:
        rows.append([Phrase(_against(difference), "strong"), *_difference_cells(difference)])
    titles = ["the same setting", "accepted length", "speed"]
    return [Table.of(titles, rows, "<<<")] if rows else []


def _against_reference_table(comparison: SideBySide) -> list[Block]:
    """A row for each setting that the first table has not already set against the reference."""
    reference = comparison.reference
    references = pooled_with(reference, comparison.sides)
    if len(references) == len(comparison.sides):  # its launches are all that there is to compare
        references = [reference]
    shown: list[Side] = []
    for difference in comparison.like_settings:
        if reference in difference.references:
            shown += difference.sides
    rows: list[list[Cell]] = []
    for difference in comparison.differences:
        if difference.side in shown or difference.side in references:
            continue
        letters = Phrase(_letters(difference.sides), "strong")
        name: Words = [letters, f" {title_of(difference.side.segment)}"]
        rows.append([name, *_difference_cells(difference)])
        shown += difference.sides  # a setting's launches share one row
    titles = [f"against {_letters(references)}", "accepted length", "speed"]
    return [Table.of(titles, rows, "<<<")] if rows else []


def position_tables(comparison: SideBySide) -> list[Block]:
    """A row for each side and position, so that any k and any number of sides fit."""
    gaps_by_letter = {
        difference.side.letter: difference.per_position for difference in comparison.differences
    }
    curves = [(side, side.figures.position_estimates) for side in comparison.sides]
    rows: list[list[Cell]] = []
    for index in range(max(len(curve) for _, curve in curves)):
        label = str(index + 1)
        for side, curve in curves:
            rate = curve[index] if index < len(curve) else None
            if rate is None:
                continue
            bounds = Phrase(f" ({percent(rate.low)}–{percent(rate.high)})", "quiet")
            gaps = gaps_by_letter.get(side.letter, [])
            gap = _gap_words(gaps[index], "{:+.0%}") if index < len(gaps) else ""
            rows.append([label, _name(side), [percent(rate.value), bounds], gap])
            label = ""  # only a position's first row names it
    titles = ["position", "", "accepted", f"against {comparison.reference.letter}, in points"]
    return [Table.of(titles, rows, "><><")] if rows else []


def differing_facts(comparison: SideBySide) -> Block:
    """Each differing part, with a line for each of its values and the sides that have it."""
    rows: list[tuple[str, Words]] = []
    for name, values in comparison.differing.items():
        label = one_line(name, LONGEST_SETTING_NAME)
        sides_by_value: dict[str | None, list[Side]] = {}
        for side, value in zip(comparison.sides, values, strict=True):
            sides_by_value.setdefault(value, []).append(side)
        for value, sides in sides_by_value.items():
            rows.append((label, [Phrase(_letters(sides), "strong"), f": {value or UNKNOWN}"]))
            label = ""
    return FactList(rows) if rows else Sentence("Nothing that was recorded.")


def _finishing_times(race: Race) -> Table:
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


def _against(difference: SideDifference) -> str:
    return f"{_letters(difference.sides)} against {_letters(difference.references)}"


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
