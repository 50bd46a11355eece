"""The report of a whole file, which `report`, `sweep`, a headless run and the exports all show."""

from collections.abc import Sequence

from specview.sessions.acceptance.figures import setting_figures
from specview.sessions.findings import Finding, find
from specview.sessions.findings.finding import TOO_FEW_ROUNDS
from specview.sessions.findings.health import health_of
from specview.sessions.model.session import Session
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.report import acceptance, sweep
from specview.sessions.report.breakdown import breakdown_blocks
from specview.sessions.report.document import (
    BarChart,
    Block,
    Document,
    Heading,
    Headline,
    Sentence,
    section,
)
from specview.sessions.report.origin import origin_blocks, title_heading
from specview.sessions.report.race import race_blocks, race_next
from specview.sessions.report.recap import sweep_offer
from specview.sessions.report.sweep.charts import speedup_bar
from specview.sessions.report.sweep.details import detail_blocks
from specview.sessions.report.troubles import finding_blocks, problem_blocks
from specview.sessions.speed.decision import Decision, decisions
from specview.sessions.speed.outcome import SweepOutcome, outcome_of
from specview.sessions.speed.speedups import Speedup, between_rounds
from specview.sessions.speed.sweep_command import LiveStart
from specview.sessions.text.figures import percent, span
from specview.sessions.whatif.race import race_ranking

_TOLD_BY_THE_TABLES = (TOO_FEW_ROUNDS, "k_too_high", "slower_than_baseline")
_NOT_A_SPEEDUP = "Accepted length is not a speed-up, since it leaves out what drafting costs."


def report_document(
    session: Session,
    *,
    findings: Sequence[Finding] | None = None,
    prompts_file: str = "",
    everything: bool = False,
    by_sampling: bool = False,
    with_breakdown: bool = True,
    live: LiveStart | None = None,
) -> Document:
    """The answer, one chart and the command come first, and then the evidence.

    `prompts_file` names a file from which a sweep could take the same prompts.
    """
    if findings is None:
        findings = find(session, by_sampling=by_sampling)
    outcome = outcome_of(session)
    is_timed = any(row.measured for row in outcome.rows)
    # A sweep's own tables have all that its settings' sections would repeat.
    is_brief = is_timed and is_sweep(session) and not (everything or by_sampling)
    race = race_ranking(session) if session.race and session.race.answers else None
    blocks: list[Block] = [title_heading(session)]
    if is_timed:
        blocks += sweep.answer_blocks(outcome) + sweep.table_blocks(outcome)
    elif race is None:
        blocks += _watched_answer(session, findings, prompts_file, live)
    if race:
        if is_timed:
            blocks.append(Heading("Race"))
        blocks += race_blocks(race) + race_next(session, race, prompts_file or None, live)
        if not is_timed and any(traffic.tally.drafted for traffic in session.traffic):
            blocks += section("In use", _watched_answer(session, findings, prompts_file, live))
    blocks += detail_blocks(outcome)
    if is_brief:
        blocks += sweep_findings(outcome, findings)
    else:
        blocks += finding_blocks(findings, everything=everything)
    blocks += problem_blocks(session)
    if is_timed:
        blocks += sweep.chart_blocks(outcome) + sweep.limit_blocks(outcome)
    elif between_rounds(session):
        blocks += section("Acceptance by position", _position_chart(session))
    if everything:
        blocks += acceptance.segment_blocks(session)
    elif not is_brief:
        blocks += acceptance.setting_blocks(
            session, findings, by_sampling=by_sampling, with_speed=not is_timed
        )
    if with_breakdown and not is_brief:
        blocks += breakdown_blocks(session)
    blocks += origin_blocks(session, with_launches=not is_brief, everything=everything)
    return Document(blocks)


def is_sweep(session: Session) -> bool:
    """Whether it holds nothing but what specview itself launched or drove for timing."""
    launches = [launch.started for launch in session.launches.values()]
    return bool(launches) and all(
        started.kind == "measure" and started.engine != "bench" for started in launches
    )


def sweep_findings(outcome: SweepOutcome, findings: Sequence[Finding]) -> list[Block]:
    """Only those that the tables and the failed settings have not told already."""
    failures = {row.failure.message for row in outcome.rows if row.failure}
    news = [
        finding
        for finding in findings
        if finding.code not in _TOLD_BY_THE_TABLES and finding.message not in failures
    ]
    return finding_blocks(news)


def _watched_answer(
    session: Session, findings: Sequence[Finding], prompts_file: str, live: LiveStart | None
) -> list[Block]:
    """With no clean launches it leads with what is known, and ends with how to measure."""
    drafting = [
        traffic for traffic in session.traffic if traffic.tally.drafted or traffic.tally.rates
    ]
    busiest = max(drafting, key=lambda traffic: traffic.tally.drafted, default=None)
    faults = [finding for finding in findings if finding.code != TOO_FEW_ROUNDS]
    decided = decisions(session)
    if timed := between_rounds(session):
        blocks = _against_decode_steps(decided, timed)
    else:
        blocks = [_what_is_known(session, busiest, faults, findings)]
        if decided:
            blocks.append(Sentence(f"The speed-up is undecided. {decided[0].lacks}"))
        blocks += _position_chart(session)
    if busiest:
        alike = [
            traffic for traffic in drafting if traffic.setting.family == busiest.setting.family
        ]
        purpose, command = sweep_offer(session, alike, prompts_file or None, live)
        blocks += [Sentence(f"Next, {purpose}:", "quiet"), *command]
    return blocks


def _what_is_known(
    session: Session,
    busiest: SettingTraffic | None,
    faults: Sequence[Finding],
    findings: Sequence[Finding],
) -> Headline:
    if faults:
        return Headline(faults[0].sentence, faults[0].next_step, "caution")
    if busiest is None:
        if session.segments:
            return Headline("No draft was counted.", "So there is no acceptance to show.")
        return Headline("No round was run, so there are no figures.")
    figures, health = setting_figures(session, busiest), health_of(busiest, findings)
    reasons = [health.sentence] if health else []
    if (settings := sum(bool(traffic.tally.drafted) for traffic in session.traffic)) > 1:
        reasons.insert(0, f"Of the {settings:,} settings, this one drafted most.")
    if figures.mean_accepted_length is None:
        answer = f"{figures.label}: {percent(figures.acceptance_rate)} of drafted tokens accepted."
    else:
        answer = f"{figures.label}: accepted length {figures.mean_accepted_length:.2f}."
        if interval := figures.mean_accepted_length_interval:
            reasons.insert(0, f"Its 95% interval is {span(interval)}.")
        reasons.append(_NOT_A_SPEEDUP)
    return Headline(answer, " ".join(reasons))


def _against_decode_steps(decided: Sequence[Decision], timed: Sequence[Speedup]) -> list[Block]:
    blocks: list[Block] = []
    for decision in decided:
        leader = next((found for found in timed if found.setting == decision.leader), None)
        if leader:
            answer = {
                "speculate": f"Winner: {leader.label}.",
                "do_not_speculate": "Do not speculate.",
                "undecided": "Undecided.",
            }[decision.verdict]
            reason = " ".join(filter(None, (leader.sentence, leader.basis, decision.lacks)))
            blocks.append(Headline(answer, reason, sweep.ANSWER_TONES[decision.verdict]))
    chosen = {decision.chosen for decision in decided}
    bars = []
    for found in sorted(timed, key=lambda found: -found.value):
        bar = speedup_bar(found.label, found.value, found.interval, found.verdict)
        bars.append(bar._replace(strong=found.setting in chosen))
    caption = "Speed against decode steps timed between rounds. In brackets: the 95% interval."
    return [*blocks, BarChart(bars, 1.0, caption)]


def _position_chart(session: Session) -> list[Block]:
    shown = [setting_figures(session, traffic) for traffic in session.traffic]
    chart = acceptance.position_chart(shown)
    caption = "The share of rounds that accepted each position, with its 95% interval."
    return [*chart, Sentence(caption, "quiet")] if chart else []
