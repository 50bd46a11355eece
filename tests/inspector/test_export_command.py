import gzip
import json
import os
import shutil
import subprocess
import sys

import pytest

from specview.inspector.cli.main import main
from specview.sessions.errors import SpecviewError
from specview.sessions.export.output import save
from specview.sessions.inputs import load_file
from specview.sessions.store.examples import example
from tests.support.made_up import made_up_run, record


@pytest.fixture
def export(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(example("tour"), "run.jsonl.gz")
    return lambda *words: (main(["export", *words]), *capsys.readouterr())


def test_the_ending_names_the_format(export, tmp_path):
    assert export("run.jsonl.gz", "-o", "Page.HTML") == (0, "", "")
    assert (tmp_path / "Page.HTML").read_text().startswith("<!doctype html>")


def test_a_dash_writes_to_standard_output(export):
    status, out, err = export("tour", "--format", "json", "-o", "-", "--redact")
    assert (status, err, json.loads(out)["redacted"]) == (0, "", True)


def test_a_gz_ending_gives_a_gzipped_copy_that_opens(export, tmp_path):
    export("tour", "-o", "bug.jsonl.gz", "--redact")
    assert b'"redacted":true' in gzip.decompress((tmp_path / "bug.jsonl.gz").read_bytes())
    assert load_file(tmp_path / "bug.jsonl.gz").session.tokens > 0


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_the_input_is_never_overwritten(export, tmp_path, link):
    link("run.jsonl.gz", "alias.jsonl")
    for name in ("./run.jsonl.gz", "alias.jsonl"):
        status, _, err = export("run.jsonl.gz", "-o", name, "--redact")
        assert status == 2 and "being exported" in err
    assert (tmp_path / "run.jsonl.gz").read_bytes() == example("tour").read_bytes()


def test_an_export_never_replaces_another_recording(export, tmp_path):
    status, _, err = export("sampled", "--format", "md", "-o", "run.jsonl.gz")
    assert status == 2 and "is a recording" in err
    assert (tmp_path / "run.jsonl.gz").read_bytes() == example("tour").read_bytes()


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_export_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    def chunks():
        yield "half"
        raise failure

    (old := tmp_path / "page.html").write_text("old")
    with pytest.raises((SpecviewError, KeyboardInterrupt)):
        save(old, chunks())
    assert old.read_text() == "old" and list(tmp_path.iterdir()) == [old]


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["tour"], 2, "--format"),
        (["tour", "-o", "out.pdf"], 2, "--format"),
        (["tour", "-o", "out.svg", "--limit", "0"], 2, "--limit"),
        (["tour", "-o", "out.csv", "--request", "1"], 2, "every round"),
        (["tour", "--format", "html", "--request", "9"], 1, "no request 9"),
        (["tour", "-o", "missing/out.md"], 1, "Cannot write"),
        (["tour", "--format", "md", "-o", "."], 1, "Cannot write"),
        (["missing.jsonl", "-o", "out.jsonl"], 1, "missing.jsonl"),
        (["missing.jsonl", "--format", "jsonl"], 1, "missing.jsonl"),
        (["missing.jsonl", "--format", "cast"], 1, "missing.jsonl"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(export, tmp_path, words, status, cause):
    got, out, err = export(*words)
    assert (got, out) == (status, "") and cause in err
    assert os.listdir(tmp_path) == ["run.jsonl.gz"]


def test_a_cut_recording_and_a_reached_limit_warn_and_still_export(export, tmp_path):
    path = record(tmp_path / "cut.jsonl", made_up_run())
    path.write_bytes(path.read_bytes()[:-200])
    status, out, err = export(str(path), "--format", "md", "--limit", "20")
    assert status == 0
    assert all("cut short" in text and "are drawn" in text for text in (out, err))
    assert str(tmp_path) not in out


def test_export_compare_and_the_tour_import_no_engine_and_no_network_client(tmp_path):
    program = (
        "import sys, specview.inspector.learn.screen\n"
        "from specview.inspector.cli.main import main\n"
        "assert main(['export', 'tour', '-o', 'a.html']) == main(['compare', 'tour']) == 0\n"
        "assert not {'torch', 'transformers', 'vllm', 'httpx', 'huggingface_hub'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)
