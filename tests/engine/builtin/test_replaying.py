"""Model drafters replayed over a plain answer, against the rounds that the engine really makes."""

import json

import pytest
from msgspec.structs import replace

from specview.engine.builtin import replaying
from specview.engine.builtin.models.llama import LlamaReader
from specview.engine.builtin.replaying import Replayer
from specview.inspector.cli.main import main
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt, Sampling
from specview.sessions.whatif.answers import UNKNOWN_TOKEN, answers_of, as_string
from specview.sessions.whatif.rounds import replayed_rounds
from specview.sessions.whatif.table import what_if
from tests.engine.builtin.tiny import (
    PROMPT,
    SIZES,
    edit_config,
    loaded,
    rounds_of,
    save_model,
    save_tokenizer,
)
from tests.engine.builtin.tiny_heads import save_head
from tests.support.made_up import record

TOKENS, KS = 40, (1, 3)


@pytest.fixture(scope="module")
def plain(target):
    engine, prompt = loaded(target, raw=False), Prompt.of(PROMPT)
    rounds = rounds_of(engine, [NO_DRAFTER], TOKENS)
    ids, _ = engine.open(9, prompt, Sampling(), 1)
    return [
        ev.LaunchStarted(0, 0, "torch", target, drafting=NO_DRAFTER),
        ev.SegmentStarted(0, 0, 0, NO_DRAFTER, Sampling()),
        ev.RequestStarted(0, rounds[0].request, prompt, len(ids), prompt_ids=tuple(ids)),
        *rounds,
    ]


def replayed(events, *draftings):
    session = Session(events)
    replayer = Replayer(answers_of(session), None, False, lambda _: None)
    return what_if(session, replayer.answers, [*map(replayer.family, draftings)], KS)


@pytest.mark.parametrize("method", ["draft_model", "eagle3", "mtp", "dflash", "dspark"])
def test_the_rounds_are_the_engines_own(plain, target, drafter, method, tmp_path, monkeypatch):
    monkeypatch.setattr(replaying, "_ROWS_AT_ONCE", 7)
    drafting = Drafting(method, drafter)
    if method != "draft_model":
        drafting = save_head(tmp_path, method, SIZES)
    found, engine = replayed(plain, drafting), loaded(target, raw=False)
    assert len(found.rows) == len(KS)
    for row in found.rows:
        real = rounds_of(engine, [row.drafting], TOKENS)[1:]
        ours = replayed_rounds(row, found.answers, found.answers.answers[0].request)
        assert row.exact and len(ours) == len(real)
        assert method != "draft_model" or 0 < row.figures.accepted < row.figures.drafted
        for predicted, actual in zip(ours[:-1], real, strict=False):
            known = predicted.draft.rstrip(UNKNOWN_TOKEN)
            assert (len(predicted.draft), predicted.accepted) == (actual.drafted, actual.accepted)
            assert known and as_string(actual.draft_ids).startswith(known)


def test_the_target_reads_an_answer_once_for_all_heads_and_ks(plain, tmp_path, monkeypatch):
    heads = [save_head(tmp_path / name, name, SIZES) for name in ("eagle3", "dflash")]
    lengths, read = [], LlamaReader._read
    monkeypatch.setattr(
        LlamaReader,
        "_read",
        lambda self, ids, rows: lengths.append(len(ids)) or read(self, ids, rows),
    )
    replayed(plain, *heads)
    while_loading = 5  # a model is tried on a few tokens
    assert [n for n in lengths if n > while_loading] == [lengths[-1]]
    assert lengths[-1] == plain[2].prompt_tokens + TOKENS - 1


def test_with_no_prompt_ids_the_messages_are_templated(plain, drafter):
    drafting, bare = Drafting("draft_model", drafter), replace(plain[2], prompt_ids=())
    whole, rebuilt, other = (
        replayed([*plain[:2], start, *plain[3:]], drafting).rows[0]
        for start in (plain[2], bare, replace(bare, prompt_tokens=500))
    )
    assert rebuilt.exact and not other.exact and rebuilt.as_json() == whole.as_json()


@pytest.fixture
def refused(plain, tmp_path, capsys):
    """The error, once the methods that need no model have been shown in the drafter's place."""

    def run(*words):
        assert main(["whatif", str(record(tmp_path / "a.jsonl", plain)), *words, "--json"]) == 1
        out, err = capsys.readouterr()
        assert {setting["method"] for setting in json.loads(out)["settings"]} == {"ngram", "suffix"}
        return err

    return run


def test_another_tokenizer_is_named_as_drafter_or_as_target(refused, drafter, tmp_path):
    other = save_model(tmp_path / "other")
    save_tokenizer(tmp_path / "other", order=range(255, -1, -1))
    assert "vocabularies differ" in refused("--method", "draft_model", "--drafter", other)
    (tmp_path / "a.jsonl").unlink()
    words = ("--method", f"draft_model={drafter}", "--model", other)
    assert "token ids are not those of" in refused(*words)


def test_a_target_is_announced_and_its_own_code_does_not_run_unasked(refused, drafter, tmp_path):
    target = save_model(tmp_path / "target")
    edit_config(
        tmp_path / "target", model_type="own", auto_map={"AutoModelForCausalLM": "own.Model"}
    )
    said = refused("--method", f"draft_model={drafter}", "--model", target)
    assert f"of the target, {target}" in said and "--trust-remote-code" in said
