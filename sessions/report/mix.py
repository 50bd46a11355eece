"""Two captures by kind of traffic, as `compare` and the gate both print them."""

from specview.sessions.acceptance.groups import group_name
from specview.sessions.compare.mix import (
    FEWEST_CONVERSATIONS,
    LEAST_COVERAGE,
    LikeForLike,
    MixRow,
    TrafficMix,
)
from specview.sessions.report.document import (
    Block,
    Cell,
    Headline,
    Phrase,
    Sentence,
    Table,
    section,
)
from specview.sessions.text.figures import percent

_ROWS_SHOWN = 16  # a client may draw a new temperature for each request
_HOW_TO_READ = (
    "Like for like, both files have the new one's mix of kinds, temperatures and turns. The "
    "differences in accepted length are given that way. New subjects within a kind look the same "
    "as a changed drafter: sweep one capture on both servers to tell them apart."
)


def mix_blocks(mix: TrafficMix, label: str) -> list[Block]:
    rows = mix.rows()
    largest = sorted(rows, key=lambda row: -max(row.shares))[:_ROWS_SHOWN]
    titles = ["", "share of tokens", "accepted length", "like for like"]
    blocks: list[Block] = [
        mix_headline(mix),
        Table.of(titles, [_cells(row) for row in rows if row in largest], "<>><"),
    ]
    if mix.like_for_like:
        blocks.append(Sentence(_HOW_TO_READ, "quiet"))
    return section("Which traffic", blocks, label)


def mix_headline(mix: TrafficMix) -> Headline:
    overall = f"Accepted length changed by {mix.change:+.1%}"
    like = mix.like_for_like
    if like is None:
        reason = (
            f"{overall}, but only {percent(mix.coverage)} of the new tokens are of a kind, "
            f"temperature and turn that both files have in {FEWEST_CONVERSATIONS} conversations. "
            f"It takes {percent(LEAST_COVERAGE)}: capture for longer."
        )
        return Headline("Undecided.", reason, "caution")
    reason = (
        f"{overall}: {like.ratio - 1:+.1%} ({_interval(like)}) on like requests, and "
        f"{mix.from_mix:+.1%} from the mix."
    )
    if mix.coverage < 1:
        reason += f" Like requests hold {percent(mix.coverage)} of the new tokens."
    match mix.verdict:
        case "worse":
            return Headline("The drafter does worse.", reason, "bad")
        case "better":
            return Headline("The drafter does better.", reason, "good")
        case "mix":
            return Headline("The mix of traffic changed.", reason, "caution")
        case "unchanged":
            return Headline("No change beyond noise.", reason, "good")
    return Headline("Undecided.", f"{reason} Capture for longer.", "caution")


def _cells(row: MixRow) -> list[Cell]:
    name = group_name(row.split, row.label)
    shares = " → ".join(map(percent, row.shares))
    like = row.like_for_like
    if like is None:
        return [name, shares, "", Phrase("too few in one file", "quiet")]
    change = f"{like.ratio - 1:+.1%}"
    low, high = like.bounds
    if high < 1:
        marked = Phrase(f"▼ {change}", "bad")
    elif low > 1:
        marked = Phrase(f"▲ {change}", "good")
    else:
        marked = Phrase(f"≈ {change}")
    lengths = f"{like.old:.2f} → {like.new:.2f}"
    return [name, shares, lengths, [marked, Phrase(f" ({_interval(like)})", "quiet")]]


def _interval(like: LikeForLike) -> str:
    return " to ".join(f"{bound - 1:+.1%}" for bound in like.bounds)
