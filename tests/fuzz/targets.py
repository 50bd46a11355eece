"""Each parser as a function of bytes that may raise nothing but a clear refusal, with seeds."""

import contextlib
import gzip
import io
import json
import tempfile
from pathlib import Path

from rich.console import Console

from specview.engine.api.asking import request_for
from specview.engine.feed import Feed
from specview.engine.vllm.probe.messages import Drafts, Step, framed
from specview.engine.vllm.rounds.channel import parse_messages
from specview.engine.vllm.rounds.tracker import Tracker
from specview.inspector.printing.report import print_report
from specview.inspector.widgets.tokens.layout import TokenLayout
from specview.sessions import events as ev
from specview.sessions.analysis.summary import summary
from specview.sessions.errors import SpecviewError
from specview.sessions.importers import load_file
from specview.sessions.prompts import read_prompts
from specview.sessions.recording.player import Player
from specview.sessions.settings import Prompt, Sampling
from tests.engine.vllm.test_rounds import OPENING
from tests.support.made_up import made_up_run, record

CASES = Path(__file__).parents[1] / "sessions" / "importers" / "cases"


@contextlib.contextmanager
def as_file(data):
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(SpecviewError):
        file.write(data)
        file.flush()
        yield Path(file.name)


def logs(data):
    with as_file(data) as path:
        session = load_file(path).session
        json.dumps(summary(session), allow_nan=False)
        if len(data) % 8 == 0:  # printing is slow, and would starve the parser
            print_report(Console(file=io.StringIO()), session)


def recordings(data):
    logs(data)
    with as_file(data) as path, contextlib.closing(Player(path, chunk_events=4)) as player:
        player.index()
        player.seek(player.steps // 2)
        player.acceptance(7)
        for request in player.session.requests.values():
            layout = TokenLayout(9, drafts=True)
            for index, round_ in enumerate(request.rounds):
                layout.add_round(index, round_)


def prompts(data):
    with as_file(data) as path:
        for prompt in read_prompts(path):
            assert prompt.messages or prompt.ids
            json.dumps(
                request_for(prompt, Sampling(), 9), ensure_ascii=False, allow_nan=False
            ).encode()


def probe(data):
    try:
        messages, used = parse_messages(data)
    except ValueError:
        return
    assert used <= len(data)
    Tracker(Feed(), lambda k, sampling: 1).take(messages)


def recording_seeds():
    extras = [
        ev.Counts(1, 1, 200, 400, 100, (70, 30), 300, 2.0),
        ev.Trial(1, 1, 300, 2.0, 0, "prose", "w", 200, 400, 100, (70, 30)),
        ev.OutputCheck(1, 1, 1, 2, "a", "b", 0.1),
        ev.Notice(1, "error", "m", "n", "d"),
        ev.RequestStarted(1, 2, Prompt(body={"stop": ["a"]}), prompt_ids=(1, 2), max_tokens=3),
        ev.RequestStarted(1, 3, shared=ev.Shared((2, 1), (1, 1, 0), {"stop": 2})),
    ]
    with tempfile.TemporaryDirectory() as folder:
        plain = record(Path(folder, "r"), [*made_up_run(1, 5, ks=(2,)), *extras]).read_bytes()
    return [plain, gzip.compress(plain), plain.decode().encode("utf-16")]


def log_seeds():
    bench = {"model_id": "m", "output_throughput": 9.5, "duration": 2, "completed": 3}
    bench |= {"spec_decode_num_drafts": 5, "spec_decode_per_position_acceptance_rates": [0.5]}
    metrics = b'vllm:spec_decode_num_drafts_total{model_name="m",engine="0"} 5.0\n'
    cases = [path.read_bytes()[:3000] for path in sorted(CASES.iterdir())]
    return [*cases, json.dumps(bench).encode(), metrics]


def prompt_seeds():
    return [
        b"one\ntwo\n",
        b'id;prompt;category\n1;"a\nb";x\n',
        b'[{"instruction": "a", "input": "b"}, {"turns": ["a"], "category": "c"}]',
        b'{"body": {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}]}}\n',
        b'{"conversations": [{"from": "human", "value": "a"}]}\n',
        b'{"prompt": ["a", "b"], "category": ["c", "d"], "stop": ["e"], "max_tokens": "7"}',
        b'{"prompt": {"0": "a"}, "context": {"0": "b"}, "choices": {"0": ["c"]}}',
        b'{"columns": ["question", "system"], "data": [["a", "b"]]}\n{"prompt": [[1, 2]]}',
        b"id,messages\n1,\"[{'role': 'user', 'content': 'a'}]\"\n",
        b'{"question": [[{"role": "user", "content": "a", "tool_calls": [{"name": "f"}]}]], '
        b'"function": [{"name": "f", "parameters": {"type": "dict"}}], "guided_regex": "a"}\n',
        *recording_seeds()[:1],
    ]


def probe_seeds():
    step = Step(1.0, {}, 1, 3, ["r"], [[0, 2]], kept={}, slots={"r": 2})
    return [b"".join(map(framed, [*OPENING, step, Drafts(1, ["r"], [[0, 1]])]))]


TARGETS = {
    "recordings": (recordings, recording_seeds),
    "logs": (logs, log_seeds),
    "prompts": (prompts, prompt_seeds),
    "probe": (probe, probe_seeds),
}
