import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.live.requests import Job, RequestQueue
from specview.engine.sweep.traffic import filled
from specview.inspector.cli.main import main
from specview.sessions.export.formats import FORMATS
from specview.sessions.export.output import save
from specview.sessions.inputs.prompts import read_prompts
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Prompt, Sampling
from tests.sessions.export.test_redaction import private_run
from tests.support.made_up import record

PAGES = ("html", "md", "svg", "cast")
OLD_SWEEP = Path(__file__).parents[2] / "released" / "fixtures" / "sweep.jsonl.gz"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def export(capsys):
    def run(path, name, *options):
        assert main(["export", str(path), "--format", name, *options]) == 0
        return capsys.readouterr().out

    return run


def run_of(path, **who):
    """A looping answer, a dead drafter, an output check and an error, all quoting xyzzy."""
    events = private_run("xyzzy", 987650)
    return record(
        path, (replace(e, **who) if isinstance(e, ev.RequestStarted) else e for e in events)
    )


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.parametrize("who", [{"external": True}, {"author": "client"}])
def test_clients_text_is_on_a_page_only_with_the_option(export, tmp_path, name, who):
    path = run_of(tmp_path / "capture.jsonl", **who)
    for options in ([], ["--request", "1"]):
        page = export(path, name, *options)
        assert "xyzzy" not in page and "98765" not in page
        assert "--with-text" in page and "loops" in page
    page = export(path, name, "--with-text")
    assert "xyzzy" in page and "--with-text" not in page


@pytest.mark.parametrize("name", PAGES)
def test_the_users_own_text_stays_beside_a_clients_and_a_damaged_start(export, tmp_path, name):
    def answer(request, word):
        return ev.Round(1, request, 1, token_id=1, token_text=word)

    events = [
        ev.LaunchStarted(0, 1, "vllm", "m"),
        ev.SegmentStarted(0, 1, 1),
        ev.RequestStarted(0, 1, Prompt.of("xyzzy"), external=True),
        ev.RequestStarted(0, 2, Prompt.of("plugh"), author="user"),
        *(answer(1, "xyzzy"), answer(2, "plover"), answer(3, "xyzzy")),
    ]
    page = export(record(tmp_path / "mixed.jsonl", events), name)
    assert "plugh" in page and "plover" in page and "xyzzy" not in page


def test_an_older_sweeps_prompts_count_as_clients(export):
    prompts = read_prompts(OLD_SWEEP)
    words = prompts[0].text[:12]
    assert all(prompt.from_client for prompt in prompts)
    assert words in export(OLD_SWEEP, "html", "--with-text")
    page = export(OLD_SWEEP, "html")
    assert words not in page and "does not say whose prompts" in page


@pytest.mark.parametrize(
    ("who", "author"), [({"external": True}, "client"), ({"author": "user"}, "user")]
)
def test_a_prompt_that_is_sent_again_records_who_wrote_it(tmp_path, who, author):
    prompt = read_prompts(run_of(tmp_path / "capture.jsonl", **who))[0]
    feed = Feed()
    RequestQueue(feed, 1, lambda: None).announce(Job(1, prompt, Sampling(), 8))
    [started] = [event for event in feed.drain() if isinstance(event, ev.RequestStarted)]
    assert started.author == author


def test_a_prompt_that_is_filled_with_a_clients_text_is_that_clients():
    prompts = [Prompt.of("mine"), replace(Prompt.of("xyzzy"), from_client=True)]
    mine, _ = filled(prompts, 300, lambda prompt: len(prompt.untemplated) // 4)
    assert "xyzzy" in mine.untemplated and mine.from_client


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "train"])
@pytest.mark.parametrize(("source", "wanted"), [(0o600, 0o600), (0o440, 0o640), (0o644, 0o644)])
def test_an_export_is_as_private_as_its_source(export, tmp_path, name, source, wanted):
    path = run_of(tmp_path / "run.jsonl")
    path.chmod(source)
    export(path, name, "-o", str(tmp_path / "out.gz"))
    assert mode_of(tmp_path / "out.gz") == wanted


def test_the_unfinished_file_is_private_too_even_over_a_readable_one(tmp_path):
    source = run_of(tmp_path / "run.jsonl")
    (page := tmp_path / "page.html").write_text("old")
    modes = []

    def chunks():
        modes.extend(mode_of(path) for path in tmp_path.iterdir() if path not in (source, page))
        yield "new"

    save(page, chunks(), source.stat())
    assert modes == [0o600] and mode_of(page) == 0o600


def test_a_file_that_the_shell_opened_becomes_private(tmp_path):
    source = run_of(tmp_path / "run.jsonl")
    with (tmp_path / "rounds.csv").open("w") as redirected:
        command = [sys.executable, "-m", "specview.inspector", "export", source, "--format", "csv"]
        subprocess.run(command, stdout=redirected, check=True)
    assert mode_of(tmp_path / "rounds.csv") == 0o600
