"""Each parser as a function of bytes that may raise nothing but a clear refusal, with seeds."""

import contextlib
import gzip
import io
import json
import re
import tempfile
from pathlib import Path

import msgspec
from rich.console import Console

from specview.engine.live.feed import Feed
from specview.engine.machine.gpus.readers import parse_rocm_smi
from specview.engine.vllm.attach.recount import recount
from specview.engine.vllm.client.asking import request_for
from specview.engine.vllm.probe.messages import Drafts, SchedulerStep, framed
from specview.engine.vllm.rounds.channel import parse_messages
from specview.engine.vllm.rounds.tracker import RoundTracker
from specview.inspector.terminal.streams import print_document
from specview.inspector.widgets.tokens.layout import TokenLayout
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.inputs.log.failures import explain
from specview.sessions.inputs.prompts import read_prompts
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Prompt, Sampling
from specview.sessions.report.recording import report_document
from specview.sessions.report.summary import summary
from specview.sessions.store.player import Player
from tests.engine.vllm.attach.test_recount import metrics as step_metrics
from tests.engine.vllm.attach.test_recount import streamed
from tests.engine.vllm.test_rounds import OPENING
from tests.support.made_up import made_up_run, record

CASES = Path(__file__).parents[1] / "sessions" / "inputs" / "cases"
PASTED = CASES.with_name("pasted")


@contextlib.contextmanager
def as_file(data):
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(SpecviewError):
        file.write(data)
        file.flush()
        yield Path(file.name)


def imported(data):
    with as_file(data) as path:
        session = load_file(path).session
        json.dumps(summary(session), allow_nan=False)
        if len(data) % 8 == 0:  # printing is slow, and would starve the parser
            print_document(report_document(session), Console(file=io.StringIO()))


def logs(data):
    imported(data)
    assert explain(data.decode(errors="replace").splitlines(), 1, "It failed.").next_step


def responses(data):
    imported(data)
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        estimates = streamed(1, 3, 1, 4)
        rounds = recount(estimates, msgspec.json.decode(data)) or estimates
        assert sum(one.kept for one in rounds) == 9


def gpus(data):
    for gpu in parse_rocm_smi(data.decode(errors="replace")):
        assert gpu.index >= 0


def recordings(data):
    imported(data)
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
    RoundTracker(Feed(), lambda k, sampling: 1).take(messages)


def recording_seeds():
    extras = [
        ev.Counts(1, 1, 200, 400, 100, (70, 30), 300, 2.0),
        ev.Trial(1, 1, 300, 2.0, 0, "prose", "w", 200, 400, 100, (70, 30)),
        ev.OutputCheck(1, 1, 1, 2, "a", "b", 0.1),
        ev.Notice(1, "error", "m", "n", "d"),
        ev.RequestStarted(1, 2, Prompt(body={"stop": ["a"]}), prompt_ids=(1, 2), max_tokens=3),
        ev.RequestStarted(1, 3, shared=ev.SharedPrefix((2, 1), (1, 1, 0), {"stop": 2})),
    ]
    with tempfile.TemporaryDirectory() as folder:
        plain = record(Path(folder, "r"), [*made_up_run(1, 5, ks=(2,)), *extras]).read_bytes()
    return [plain, gzip.compress(plain), plain.decode().encode("utf-16")]


def pasted(*patterns):
    return [path.read_bytes()[:4000] for one in patterns for path in sorted(PASTED.glob(one))]


def log_seeds():
    cases = [path.read_bytes()[:3000] for path in sorted(CASES.iterdir())]
    (crash,) = pasted("crash-*")
    wrapped = b"\n".join(re.findall(rb".{1,80}", crash))
    moved = [wrapped, crash.replace(b"\n", b" "), crash + metrics_seeds()[0]]
    return [*cases, *moved, *pasted("*.log", "gcloud.json")]


def benchmark_seeds():
    tables = pasted("console-*")
    return [*tables, b"".join(tables), *pasted("bench-*", "cold-*", "dyn.json", "verified.json")]


def metrics_seeds():
    counters = {"drafts": 5, "draft_tokens": 10, "accepted_tokens": 4, "verified_tokens": 9}
    page = [f'spec_decode_num_{name}_total{{model_name="m"}} {n}' for name, n in counters.items()]
    page += ['spec_decode_num_accepted_tokens_per_pos_total{model_name="m",position="0"} 4']
    gauges = ["spec_accept_length 2.2", 'spec_accept_rate{dp_rank="0"} 0.4', "gen_throughput 9"]
    pages = {"vllm:": page, "ray_vllm_": page, "llamacpp:": page, "sglang:": gauges}
    return ["".join(f"{at}{line}\n" for line in pages[at]).encode() for at in pages]


def response_seeds():
    return [
        *pasted("other-per-request.json"),
        json.dumps(step_metrics(2, 0, 3)).encode(),
        b'data: {"id": "a", "timings": {"draft_n": 9, "draft_n_accepted": 4}}\n',
        b"{'spec_num_proposed_drafts': 6, 'spec_num_correct_drafts': 2, 'spec_verify_ct': 2, "
        b"'spec_correct_drafts_histogram': [1, 0, 1]}",
    ]


def gpu_seeds():
    card = {"GPU use (%)": "9", "VRAM Total Memory (B)": "536870912", "GFX Version": "gfx11003"}
    return [json.dumps({"card0": card | {"Card Model": "0x15bf", "Unique ID": "0x1"}}).encode()]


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
    step = SchedulerStep(1.0, {}, 1, 3, ["r"], [[0, 2]], kept={}, slots={"r": 2})
    return [b"".join(map(framed, [*OPENING, step, Drafts(1, ["r"], [[0, 1]])]))]


TARGETS = {
    "recordings": (recordings, recording_seeds),
    "logs": (logs, log_seeds),
    "benchmarks": (imported, benchmark_seeds),
    "metrics": (imported, metrics_seeds),
    "responses": (responses, response_seeds),
    "gpus": (gpus, gpu_seeds),
    "prompts": (prompts, prompt_seeds),
    "probe": (probe, probe_seeds),
}
