"""What a sweep would do, for --dry-run."""

from collections.abc import Iterable, Iterator
from itertools import chain

from specview.engine.sweep.passes import Job, Pass
from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.record import batch_cautions
from specview.engine.sweep.state import SweepState
from specview.engine.sweep.traffic import arrivals
from specview.sessions.inputs.prompts.body import is_neutral
from specview.sessions.model.settings import LoadLevel, Prompt
from specview.sessions.report.document import (
    Block,
    Document,
    Heading,
    Sentence,
    ShellCommand,
    Table,
    TableColumn,
    TableRow,
)
from specview.sessions.store.redact import launcher_without_secrets
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import clock, plural

_PROMPTS_LISTED = 200
_LOADS_NAMED = 4


def plan_document(plan: SweepPlan, state: SweepState) -> Document:
    blocks = [Heading("Prompts", f"{len(plan.prompts):,}"), _prompt_table(plan)]
    blocks.append(Heading("Servers" if plan.servers else "Launches", plan.options.engine))
    return Document([*blocks, *_launches(plan, state), *map(Sentence, _totals(plan, state))])


def _prompt_table(plan: SweepPlan) -> Block:
    rows = []
    for number, prompt in enumerate(plan.prompts[:_PROMPTS_LISTED], 1):
        category = one_line(prompt.category or "", 20)
        text = " ".join(filter(None, (_request_extras(prompt), prompt.text)))
        rows.append(TableRow([str(number), category, one_line(text, 200)]))
    notes = []
    unlisted = len(plan.prompts) - _PROMPTS_LISTED
    if unlisted > 0:
        notes.append(f"and {unlisted:,} more; --json lists them all, and --limit takes fewer")
    columns = [TableColumn(""), TableColumn("category", "<"), TableColumn("prompt", "<", clip=True)]
    return Table(columns, rows, notes)


def _launches(plan: SweepPlan, state: SweepState) -> Iterator[Block]:
    if plan.servers:
        for name, address in plan.servers.items():
            yield Sentence(f"{name}: {address.root}")
        return
    if plan.options.launcher:
        yield Sentence("Each is started behind this, and shown below as you would deploy it:")
        yield ShellCommand(launcher_without_secrets(plan.options.launcher))
    for number, job in enumerate(state.jobs, 1):
        yield Sentence(f"{number}. {_launch_words(plan, job)}")
        if command := plan.launch_command(job[0].setting):
            yield ShellCommand(command)


def _totals(plan: SweepPlan, state: SweepState) -> Iterator[str]:
    jobs = state.jobs
    passes = list(chain(*jobs))
    settings = {planned.setting for planned in passes}
    launches = "1 launch" if len(jobs) == 1 else f"{len(jobs):,} launches"
    if plan.servers:
        launches = "No launch"
    yield f"{launches}: {plural(len(settings), 'setting')}, {_passes(passes)}."
    if plan.current:
        yield f"The answer is against what you run now: {plan.rival_name(plan.current)}."
    if state.undecided:
        more = plural(state.undecided, "more setting")
        yield f"Then up to {more}, to confirm the advisor's picks."
    if jobs and state.relaunches_left:
        yield (
            f"If a decision is close, up to {state.relaunches_left:,} more launches follow, of the "
            "baseline and the settings on which it hangs. --launches 1 rules them out."
        )
    if jobs and plan.may_schedule:
        yield (
            "If the best k clearly differs by concurrency, a schedule of k by batch size is "
            "launched too."
        )
    for rate in plan.request_rates:
        last_arrival = arrivals(plan.prompts, rate, 0)[-1]
        seconds = last_arrival[0]
        yield f"At {LoadLevel(None, rate).label}, a pass's arrivals take {clock(seconds)}."
    yield from batch_cautions(plan)


def _launch_words(plan: SweepPlan, job: Job) -> str:
    first = job[0].setting
    loads = list(dict.fromkeys(planned.setting.load for planned in job))
    check = ", output check" if any(planned.check_output for planned in job) else ""
    if len(loads) == 1:
        return f"{plan.name(first)}: {_passes(job)}{check}"
    where = "; ".join(load.label for load in loads)
    if len(loads) == len(plan.loads) > _LOADS_NAMED:
        where = f"all {len(loads):,} loads"
    return f"{plan.rival_name(first)}: {_passes(job)}{check}, at {where}"


def _passes(passes: Iterable[Pass]) -> str:
    count = sum(planned.repeat is not None for planned in passes)
    return "1 timed pass" if count == 1 else f"{count:,} timed passes"


def _request_extras(prompt: Prompt) -> str:
    """A short list, in brackets, of what a request holds beside its messages."""
    parts = []
    if prompt.ids:
        parts.append(plural(len(prompt.ids), "token id"))
    for key, value in prompt.body.items():
        if is_neutral(key, value):
            continue
        if key == "tools":
            functions = [tool.get("function") for tool in value]
            names = [
                str(function.get("name")) for function in functions if isinstance(function, dict)
            ]
            parts.append(f"tools {one_line(' '.join(names), 30)}")
        else:
            parts.append(key)
    return f"[{', '.join(parts)}]" if parts else ""
