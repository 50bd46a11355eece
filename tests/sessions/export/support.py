from specview.engine.live.feed import Feed
from specview.engine.sweep.runner import Sweep
from specview.sessions.export.formats import FORMATS
from specview.sessions.export.source import ExportSource
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt, Sampling
from specview.sessions.store.writer import Recorder
from tests.engine.sweep.scripted import Script, plan_of

REPORTS = [name for name, format_ in FORMATS.items() if not format_.picks_answers]
HOSTILE = (
    "</script><script>source.title='broken'</script>",
    '"><img src=x onerror=alert(1)>',
    "=1+1",
    " @SUM(A1)",
    "a;-2+3",
    "\x1b[2J\x1b]0;title\x07\x9b1m",
    "```\n# heading\n````",
    "[bold]x[/bold] | @someone ![](x.png)",
    "\u202e\uffff\x00&amp;",
)


def exported(path, name, **options):
    options.setdefault("limit", FORMATS[name].limit)
    return "".join(FORMATS[name].write(ExportSource(path, **options)))


def run_saying(texts, label=None):
    """Each text is accepted, rejected, discarded and a correction; `label` fills all else."""
    label = label or "".join(texts)
    drafting = Drafting(label, label, 3, {label: label})
    yield ev.LaunchStarted(0, 1, label, label, "inspect", drafting, ("vllm", "--x", label))
    yield ev.LaunchReady(0, 1, versions={label: label}, devices=(label,), details={label: label})
    yield ev.Notice(0, "warning", label, label, label)
    yield ev.SegmentStarted(0, 1, 1, drafting, Sampling(), 1, label)
    yield ev.SegmentStarted(0, 2, 1, Drafting(label + "2", label, 3))
    yield ev.RequestStarted(0, 1, Prompt.of(label, label))
    for at, text in enumerate(texts):
        top = ((ev.Alternative(5, text, 0.5),),) * 4
        yield ev.Round(
            at,
            1,
            1 + at % 2,
            3,
            1,
            seconds=0.001,
            draft_ids=(1, 2, 3),
            draft_text=(text,) * 3,
            token_id=4,
            token_text=text,
            target_top=top,
        )
    yield ev.RequestEnded(len(texts), 1)


def recorded_sweep(path, script=None, **plan):
    """A whole sweep of the scripted engine."""
    feed = Feed(Recorder.create(path))
    sweep = Sweep(plan_of(**plan), feed, build=script or Script())
    sweep.start()
    sweep.wait()
    feed.close()
    return path
