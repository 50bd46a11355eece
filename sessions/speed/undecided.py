"""What leaves a decision open: the settings that it waits for, and the words that say why."""

from collections.abc import Iterable, Mapping, Sequence

from specview.sessions.model.settings import Setting
from specview.sessions.speed.difference import START_SPREAD, Ratio, overall_loss
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.names import SettingNames
from specview.sessions.speed.results import Contest, SettingResult
from specview.sessions.speed.unfit import REMEDIES, UNFIT_WORDS, Unfit
from specview.sessions.text.figures import joined

UNFINISHED = "The sweep is unfinished. Go on with `specview sweep --resume`."
NO_BASELINE = (
    "No run without a drafter was timed on the same prompts, load and build. "
    "`specview sweep` times both."
)
_LEADERS_RELAUNCHED = 2
_FEWEST_LAUNCHES_SUGGESTED = 3
_SETTINGS_NAMED = 3


def to_relaunch(
    reference: SettingResult, speedups: Mapping[SettingResult, float]
) -> tuple[Setting, ...]:
    """The settings whose further launches could settle a close race with the reference.

    `speedups` has the close rivals, fastest first. One clear gain would decide the race, so the
    leaders are enough. If none is ahead, all must be shown to lose.
    """
    ahead = [row for row, speedup in speedups.items() if speedup > 1]
    rivals = ahead[:_LEADERS_RELAUNCHED] if ahead else list(speedups)
    return tuple(row.setting for row in (reference, *rivals))


def still_unknown(
    rows: Iterable[SettingResult], timed: Sequence[SettingResult]
) -> list[SettingResult]:
    """The rows that were not timed, and that might have won.

    A k that failed is simply no choice if its drafter was timed at another. But a drafter that
    never ran may yet be the fastest.
    """
    timed_drafters = {row.setting.family for row in timed}
    unknown = []
    for row in rows:
        is_failed_k = row.failure is not None and row.setting.family in timed_drafters
        if row not in timed and not is_failed_k:
            unknown.append(row)
    return unknown


def more_launches_words(row: SettingResult) -> str:
    launches = row.measured.launches if row.measured else 1
    more = max(2 * launches, _FEWEST_LAUNCHES_SUGGESTED)
    return f"More launches of both can tell them apart: sweep with --launches {more}."


def too_close_words(row: SettingResult, ratio: Ratio, contest: Contest, names: SettingNames) -> str:
    """Says why a setting cannot be told from the baseline, and what would tell them apart."""
    why = f"{names.rival_name(row.setting)} is within noise of the baseline"
    if ratio.verdict() == "faster":
        why += f", as the best of {contest.rivals} settings"
    if not contest.complete:
        return f"{why}. {UNFINISHED}"
    if ratio.has_noisy_passes:
        return (
            f"{why}, since speed varied widely from pass to pass. Time both again with nothing "
            "else on the machine, and with more prompts or repeats."
        )
    if row.comparison and row.comparison.noise_from != "launches":
        why += f", since two starts can differ by {START_SPREAD:.0%}"
    if not row.can_relaunch:
        return f"{why}. A `specview sweep` that launches each several times can tell them apart."
    return f"{why}. {more_launches_words(row)}"


def trade_off_words(faster: SettingResult, other: SettingResult, names: SettingNames) -> str:
    """Says why a setting that decodes faster than the other is still no winner."""
    assert faster.measured and other.measured
    other_name = "the baseline" if other.setting.is_baseline else names.rival_name(other.setting)
    share = overall_loss(faster.measured, other.measured)
    return (
        f"{names.rival_name(faster.setting)} decodes faster than {other_name}, but with prefill "
        f"included it gives only {share:.2f}× the tokens a second. Mend what slows its prefill "
        "and sweep again, or choose by latency with --slo."
    )


def why_unusable(rows: Sequence[SettingResult], names: SettingNames) -> str:
    """Says why these settings have no speed that counts, and what to do about it."""
    sentences = []
    for reason, alike in grouped(rows, _why_speed_is_unknown).items():
        if reason:
            subject = joined([names.rival_name(row.setting) for row in alike], _SETTINGS_NAMED)
            if len(alike) > 1:
                subject = f"Each of {subject}"
            sentences.append(f"{subject} {UNFIT_WORDS[reason]}. {REMEDIES[reason]}")
        elif all(row.measured for row in alike):
            sentences.append(NO_BASELINE)
        else:
            sentences.append(UNFINISHED)
    return " ".join(sentences)


def _why_speed_is_unknown(row: SettingResult) -> Unfit | None:
    return next((reason for reason in row.unfit if reason in REMEDIES), None)
