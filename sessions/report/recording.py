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

_SHOWN_BY_THE_TABLES = (TOO_FEW_ROUNDS, "k_too_high", "slower_than_baseline")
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
    prompts = prompts_file or None

    blocks: list[Block] = [title_heading(session)]
    if is_timed:
        blocks += sweep.answer_blocks(outcome) + sweep.table_blocks(outcome)
    elif race is None:
        blocks += _answer_without_a_sweep(session, findings, prompts, live)
    if race:
        if is_timed:
            blocks.append(Heading("Race"))
        blocks += race_blocks(race) + race_next(session, race, prompts, live)
        if not is_timed and any(traffic.tally.drafted for traffic in session.traffic):
            blocks += section("In use", _answer_without_a_sweep(session, findings, prompts, live))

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
    """Whether the session holds nothing but what specview itself launched or drove for timing."""
    launches = [launch.started for launch in session.launches.values()]
    return bool(launches) and all(
        started.kind == "measure" and started.engine != "bench" for started in launches
    )


def sweep_findings(outcome: SweepOutcome, findings: Sequence[Finding]) -> list[Block]:
    """The findings that a sweep's tables and failed settings do not already show."""
    failures = {row.failure.message for row in outcome.rows if row.failure}
    unreported = [
        finding
        for finding in findings
        if finding.code not in _SHOWN_BY_THE_TABLES and finding.message not in failures
    ]
    return finding_blocks(unreported)


def _answer_without_a_sweep(
    session: Session, findings: Sequence[Finding], prompts: str | None, live: LiveStart | None
) -> list[Block]:
    """Leads with what is known without timed launches, and ends with the sweep to run."""
    drafting = [
        traffic for traffic in session.traffic if traffic.tally.drafted or traffic.tally.rates
    ]
    busiest = max(drafting, key=lambda traffic: traffic.tally.drafted, default=None)
    decided = decisions(session)
    if timed := between_rounds(session):
        blocks = _against_decode_steps(decided, timed)
    else:
        blocks = [_what_is_known(session, busiest, findings)]
        if decided:
            blocks.append(Sentence(f"The speed-up is undecided. {decided[0].lacks}"))
        blocks += _position_chart(session)
    if busiest:
        family = busiest.setting.family
        same_drafter = [traffic for traffic in drafting if traffic.setting.family == family]
        purpose, command = sweep_offer(session, same_drafter, prompts, live)
        blocks += [Sentence(f"Next, {purpose}:", "quiet"), *command]
    return blocks


def _what_is_known(
    session: Session, busiest: SettingTraffic | None, findings: Sequence[Finding]
) -> Headline:
    """The first fault, or else the acceptance of the setting that drafted most."""
    faults = [finding for finding in findings if finding.code != TOO_FEW_ROUNDS]
    if faults:
        return Headline(faults[0].sentence, faults[0].next_step, "caution")
    if busiest is None:
        if session.segments:
            return Headline("No draft was counted.", "So there is no acceptance to show.")
        return Headline("No round was run, so there are no figures.")
    figures = setting_figures(session, busiest)
    length = figures.mean_accepted_length
    reasons = []
    if length is not None and figures.mean_accepted_length_interval:
        reasons.append(f"Its 95% interval is {span(figures.mean_accepted_length_interval)}.")
    settings = sum(1 for traffic in session.traffic if traffic.tally.drafted)
    if settings > 1:
        reasons.append(f"Of the {settings:,} settings, this one drafted most.")
    if health := health_of(busiest, findings):
        reasons.append(health.sentence)
    if length is None:
        answer = f"{figures.label}: {percent(figures.acceptance_rate)} of drafted tokens accepted."
    else:
        answer = f"{figures.label}: accepted length {length:.2f}."
        reasons.append(_NOT_A_SPEEDUP)
    return Headline(answer, " ".join(reasons))


def _against_decode_steps(decided: Sequence[Decision], timed: Sequence[Speedup]) -> list[Block]:
    """Each verdict and a chart, from the decode steps that were timed between rounds."""
    blocks: list[Block] = []
    for decision in decided:
        leader = next((speedup for speedup in timed if speedup.setting == decision.leader), None)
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
    for speedup in sorted(timed, key=lambda speedup: -speedup.value):
        bar = speedup_bar(speedup.label, speedup.value, speedup.interval, speedup.verdict)
        bars.append(bar._replace(strong=speedup.setting in chosen))
    caption = "Speed against decode steps timed between rounds. In brackets: the 95% interval."
    return [*blocks, BarChart(bars, 1.0, caption)]


def _position_chart(session: Session) -> list[Block]:
    shown = [setting_figures(session, traffic) for traffic in session.traffic]
    chart = acceptance.position_chart(shown)
    caption = "The share of rounds that accepted each position, with its 95% interval."
    return [*chart, Sentence(caption, "quiet")] if chart else []
