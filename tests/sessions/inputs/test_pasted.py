"""What people paste, with the right answers. `pasted/expected.json` says each in words."""

import json
import re
from pathlib import Path

import pytest

from specview.inspector.cli.main import main

PASTED = Path(__file__).with_name("pasted")
CASES = json.loads((PASTED / "expected.json").read_text())
REPORTS = [case for case in CASES if case["run"][0] == "report"]
ADVICE = [case for case in CASES if case["run"][0] == "advise"]


def check(case, capsys):
    """Runs a case's command in the current folder, as text and as JSON."""
    statuses, printed = [], []
    for flags in ([], ["--json"]):
        statuses.append(main([*case["run"], *flags]))
        printed.append(capsys.readouterr())
    everything = " ".join(" ".join(out + err for out, err in printed).split())
    assert statuses == [0, 0] or case.get("any_status"), everything
    for pattern in case.get("says", ()):
        assert re.search(pattern, everything)
    for pattern in case.get("never_says", ()):
        assert not re.search(pattern, everything)
    if case["run"][0] != "report":
        return None
    report = json.loads(printed[1].out)
    codes = {finding["code"] for finding in report["findings"]}
    assert set(case.get("finds", ())) <= codes
    assert not codes.intersection(case.get("not_finds", ()))
    for key, value in case.get("segment", {}).items():
        (segment,) = report["segments"]
        assert segment[key] == (value and pytest.approx(value, rel=0.005))
    return report


@pytest.mark.parametrize("case", REPORTS, ids=lambda case: case["run"][1])
def test_a_pasted_file_is_read_rightly_however_it_was_saved(case, capsys, monkeypatch, tmp_path):
    name = case["run"][1]
    monkeypatch.chdir(PASTED)
    report = check(case, capsys)
    text = (PASTED / name).read_text()
    monkeypatch.chdir(tmp_path)
    for content in (text.encode("utf-8-sig"), text.replace("\n", "\r\n").encode("utf-16")):
        Path(name).write_bytes(content)
        assert main(["report", name, "--json"]) == 0
        assert json.loads(capsys.readouterr().out) == report


@pytest.mark.parametrize("case", ADVICE, ids=lambda case: case["run"][1])
def test_pasted_results_get_the_right_advice(case, capsys, monkeypatch):
    monkeypatch.chdir(PASTED)
    check(case, capsys)


def test_unverified_drafts_are_named_as_the_reason_for_no_conditional(capsys, monkeypatch):
    monkeypatch.chdir(PASTED)
    check({"run": ["report", "verified.json"], "says": ["went unverified"]}, capsys)
