"""What stays in the terminal once the app has gone: the run's figures, and the next command."""

import shlex

from specview.sessions.acceptance.figures import LENGTH, RATE, ROUNDS, SPEED, setting_figures
from specview.sessions.findings import find
from specview.sessions.findings.finding import TOO_FEW_ROUNDS
from specview.sessions.findings.health import health_of
from specview.sessions.model.session import Session
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.report.document import (
    Block,
    Document,
    Heading,
    Headline,
    Sentence,
    ShellCommand,
    Table,
    Tone,
)
from specview.sessions.report.race import race_blocks, race_next
from specview.sessions.speed.conclusion import statements
from specview.sessions.speed.outcome import SweepOutcome, outcome_of
from specview.sessions.speed.speedups import between_rounds
from specview.sessions.speed.sweep_command import LiveStart, sweep_command, what_command_lacks
from specview.sessions.text.figures import plural
from specview.sessions.whatif.race import race_ranking

_SETTINGS_SHOWN = 6
_REQUESTS_CHECKED = 20  # the newest, for whether a recording has prompts
_COLUMNS = (ROUNDS, LENGTH, RATE, SPEED)
_SPEEDUP_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad"}


def recap(
    session: Session, recording: str, has_text: bool = True, live: LiveStart | None = None
) -> Document:
    """`has_text` is False where the recording lacks prompts that the session holds."""
    ran = [
        traffic for traffic in session.traffic if traffic.tally.drafted or traffic.whole.all_rounds
    ]
    if not ran:
        return Document([])
    drafting = [traffic for traffic in ran if traffic.tally.drafted]
    outcome = outcome_of(session)
    race = race_ranking(session, intervals=False) if session.race and session.race.answers else None
    blocks: list[Block] = []
    if drafting or race is None:
        blocks.append(_figures_table(session, ran))
    if drafting:
        blocks += _verdicts(outcome) if outcome.rows else _between_rounds(session)
        blocks += _diagnosis(session, drafting[-1])
    prompts = recording if has_text and has_prompts(session) else None
    if race:
        blocks += race_blocks(race, with_chart=False)
    if race and race.picks and not outcome.rows:
        blocks += race_next(session, race, prompts, live)
    elif drafting and not outcome.rows:
        purpose, command = sweep_offer(session, drafting, prompts, live)
        blocks += [Heading("Next", purpose), *command]
    elif prompts and not drafting:
        blocks.append(Heading("Next", "see what a drafter would accept of these answers"))
        blocks.append(ShellCommand(shlex.join(["specview", "whatif", recording])))
    else:
        blocks += report_next(recording)
    return Document(blocks)


def report_next(recording: str) -> list[Block]:
    command = shlex.join(["specview", "report", recording])
    return [Heading("Next", "read the whole report"), ShellCommand(command)]


def _figures_table(session: Session, ran: list[SettingTraffic]) -> Table:
    rows = []
    for traffic in ran[-_SETTINGS_SHOWN:]:
        figures = setting_figures(session, traffic)
        rows.append([traffic.label, *(column.cell(figures) for column in _COLUMNS)])
    heading = "setting"
    if len(ran) > _SETTINGS_SHOWN:
        heading = f"last {_SETTINGS_SHOWN} of {plural(len(ran), 'setting')}"
    return Table.of([heading, *(column.label for column in _COLUMNS)], rows, "<>>>>")


def _verdicts(outcome: SweepOutcome) -> list[Block]:
    return [Headline(statement.headline, statement.reason) for statement in statements(outcome)]


def _between_rounds(session: Session) -> list[Block]:
    measured = between_rounds(session)
    if not measured:
        return [Sentence("The speed-up was not measured. Accepted length is not one.", "quiet")]
    return [
        Sentence(speedup.sentence, _SPEEDUP_TONES.get(speedup.verdict, "caution"))
        for speedup in measured[-_SETTINGS_SHOWN:]
    ]


def _diagnosis(session: Session, last: SettingTraffic) -> list[Block]:
    findings = find(session)
    faults = [finding for finding in findings if finding.code != TOO_FEW_ROUNDS]
    if faults:
        return [Sentence(f"{faults[0].sentence} {faults[0].next_step}", "caution")]
    health = health_of(last, findings)
    if health is None:
        return []
    tone: Tone = "caution" if health.verdict == "weak" else "quiet"
    return [Sentence(f"{last.label}: {health.sentence}", tone)]


def sweep_offer(
    session: Session, drafting: list[SettingTraffic], prompts: str | None, live: LiveStart | None
) -> tuple[str, list[Block]]:
    """The purpose and the command of a sweep of the last drafter, at each k that it ran at."""
    last = drafting[-1]
    family = last.setting.family
    ks = {traffic.setting.k or 1 for traffic in drafting if traffic.setting.family == family}
    launch = session.launch_of(last.whole)
    drafter = last.setting.drafting
    named = [drafter]
    purpose = "time it against no drafter in clean launches"
    is_capture = prompts and launch and launch.started.engine == "attach"
    kept_its_k = launch and ks == {launch.started.drafting.k}
    if is_capture and kept_its_k and drafter.method:
        named = []  # the file names its own setting, and its what-if finds the rivals
        purpose = "time it against no drafter and its likeliest rivals"
    command = sweep_command(last.setting.model, named, ks, launch, prompts, live)
    if prompts:
        purpose += ", on these requests"
    if not drafter.method:
        purpose += ", with your drafter as DRAFTER"
    blocks: list[Block] = [ShellCommand(command)]
    if lacks := what_command_lacks(launch, live, names_the_file=bool(prompts)):
        blocks.append(Sentence(lacks, "quiet"))
    return purpose, blocks


def has_prompts(session: Session) -> bool:
    newest = (session.requests[number] for number in session.requests.in_full[-_REQUESTS_CHECKED:])
    return any(request.prompt.messages or request.has_prompt_ids for request in newest)
