"""One real vLLM, seen three ways at once: by the probe, by attach, and through Prometheus."""

import json
import os
import subprocess
from types import SimpleNamespace

import httpx
import pytest

from specview.sessions.model.session import Session
from specview.sessions.model.tally import Tally
from tests.engine.vllm.attach.conftest import Attached
from tests.engine.vllm.attach.real_prometheus import free_port, prometheus
from tests.rig import RIG_ENV, SMALL, rig_options, rig_vllm
from tests.support.cli import specview
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

PROMPT = "Repeat this twice: the cat sat on the mat, and the dog sat on the log."


def total(session):
    return Tally.total(segment.tally for segment in session.segments.values())


def counts(tally):
    return tally.rounds, tally.drafted, tally.accepted, tally.accepted_at


def dump_report(address, path):
    path.write_bytes(httpx.get(f"http://{address}/metrics", trust_env=False).content)
    (segment,) = json.loads(specview("report", path, "--json").stdout)["segments"]
    return segment


def bench_serve(port, folder):
    """The figures of what it prints, and of what it saves."""
    turns = [{"value": "one two three " * 4}, {"value": "one"}]  # other data sets need pandas
    (folder / "prompts.json").write_text(json.dumps(2 * [{"conversations": turns}]))
    command = [rig_vllm(), "bench", "serve", "--model", SMALL, "--port", str(port)]
    command += ["--dataset-name", "sharegpt", "--dataset-path", "prompts.json"]
    command += ["--sharegpt-output-len", "8", "--temperature", "0", "--max-concurrency", "2"]
    command += ["--num-prompts", "2", "--save-result", "--result-filename", "saved.json"]
    with (folder / "printed.txt").open("w") as printed:
        subprocess.run(command, stdout=printed, cwd=folder, env=os.environ | RIG_ENV, check=True)
    reports = (
        specview("report", folder / name, "--json") for name in ("printed.txt", "saved.json")
    )
    return [json.loads(report.stdout)["segments"][0] for report in reports]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("attach"), free_port()
    address = f"127.0.0.1:{port}"
    flags = ("--per-request-spec-decode-metrics", "detailed")
    options = rig_options("ngram", 3, flags, max_k=3, port=port, probabilities=False)
    with Driver(options) as probe:
        probe.wait_until_ready()
        before = dump_report(address, folder / "before.txt")
        with (
            prometheus(folder, address, interval="1s") as url,
            Attached(f"{address}/v1", interval=0.5, timeout=60, wait=60) as direct,
            Attached(prometheus=url, interval=0.5, timeout=60, wait=60) as scraped,
        ):
            direct.wait_until_ready()
            scraped.wait_until_ready()
            probe.ask("Count from one to five, then again: one, two, three,", 10)
            typed = direct.ask(PROMPT, 16)
            requests = probe.session.requests
            probe.wait_for(lambda: len(requests) == 2 and not requests.running)
            scraped.wait_for_rounds(total(probe.session).rounds)
        after = dump_report(address, folder / "after.txt")
        probed = Session(probe.events)  # without the benchmark's requests
        benchmark = bench_serve(port, folder)
    return SimpleNamespace(
        probed=probed,
        direct=direct,
        scraped=scraped,
        typed=typed,
        dumps=(before, after),
        benchmark=benchmark,
    )


def test_attachs_totals_equal_the_probes(seen):
    probed = total(seen.probed)
    assert 0 < probed.accepted < probed.drafted
    assert counts(total(seen.direct.session)) == counts(probed)


def test_prometheus_agrees(seen):
    assert counts(total(seen.scraped.session)) == counts(total(seen.probed))


def test_saved_dumps_differ_by_the_probes_totals(seen):
    before, after = seen.dumps
    growth = tuple(after[key] - before[key] for key in ("rounds", "drafted", "accepted"))
    assert growth == counts(total(seen.probed))[:3]


def test_a_typed_prompt_streams_the_tokens_that_the_probe_saw(seen):
    (probed,) = [each for each in seen.probed.requests.values() if each.started.external]
    assert (seen.typed.text, seen.typed.token_ids) == (probed.text, probed.token_ids)
    assert any(round_.accepted and all(round_.draft_text) for round_ in seen.typed.rounds)


def test_the_speed_from_counters_is_the_probes_whatever_the_idle_time(seen):
    (probed,) = seen.probed.segments.values()
    for driver in (seen.direct, seen.scraped):
        (segment,) = driver.segments
        assert segment.counter_speed.per_second == pytest.approx(probed.tokens_per_second, rel=0.1)


def test_per_request_metrics_give_the_probes_rounds(seen):
    def drafts(request):
        return [(one.accepted, one.kept_ids) for one in request.rounds if one.accepted]

    probed = list(seen.probed.requests.values())[1]
    assert drafts(seen.typed) == drafts(probed) != []
    assert seen.typed.tally.accepted == probed.tally.accepted


def test_a_printed_benchmark_table_gives_the_figures_of_its_saved_result(seen):
    printed, saved = seen.benchmark
    speeds = [one.pop("tokens_per_second") for one in seen.benchmark]
    assert speeds[0] == pytest.approx(speeds[1], abs=0.006)
    assert printed["drafted"] > 0
    assert printed == saved
