"""Bad input gets a cause and a next step, before any weights are fetched."""

import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants, file_download, hf_hub_url

from specview.engine.builtin import defaults
from specview.engine.builtin.drafting import settle
from specview.engine.machine.download import ModelFiles
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Stage
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from tests.engine.builtin.fake_hub import FakeHub
from tests.engine.builtin.tiny import (
    CONTEXT,
    edit_config,
    generated,
    loaded,
    reference,
    rounds_of,
    save_model,
    save_tokenizer,
    tokens_of,
)

NGRAM = Drafting("ngram", None, 3)


@contextmanager
def refused(cause, next_step):
    with pytest.raises(SpecviewError, match=cause) as caught:
        yield
    assert re.search(next_step, caught.value.next_step)


@pytest.fixture
def folder(target, tmp_path):
    return Path(shutil.copytree(target, tmp_path / "model"))


@pytest.fixture
def use_hub(tmp_path, monkeypatch):
    def use(url):
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        for module in (constants, file_download):  # older versions keep a copy in the second
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert hf_hub_url("tiny/target", "config.json").startswith(url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))

    return use


@pytest.fixture
def hub(target, folder, use_hub):
    with FakeHub(target=target, gated=target, model=folder) as hub:
        use_hub(hub.url)
        yield hub


@pytest.fixture
def dead_address():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{ours.getsockname()[1]}"


def test_a_download_reports_its_fraction_and_then_needs_no_network(
    hub, target, use_hub, dead_address, monkeypatch
):
    events = []
    loaded("tiny/target", report=events.append)
    fractions = [e.fraction for e in events if isinstance(e, Stage) and e.fraction is not None]
    assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1)

    use_hub(dead_address)
    assert tokens_of(rounds_of(loaded("tiny/target"), [NO_DRAFTER], 4)) == generated(target, 4)


def test_a_download_with_two_bars_and_a_part_fetched_twice_never_passes_its_size(hub, monkeypatch):
    def download(model, file, tqdm_class):
        size = huggingface_hub.get_hf_file_metadata(hf_hub_url(model, file)).size
        transfer, written = tqdm_class(total=size), tqdm_class(total=size)
        for bar in (transfer, written, transfer, transfer, written):
            bar.update(size // 2 + 1)

    stages = []
    files = ModelFiles("tiny/target", stages.append)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr("specview.engine.machine.download._SECONDS_BETWEEN_REPORTS", -1)
    files.download_weights()
    assert [round(stage.fraction, 1) for stage in stages[1:]] == [0, 0.5, 0.5, 1, 1, 1, 1]


def test_a_model_in_shards_is_fetched_whole(hub, folder, target):
    (folder / "model.safetensors").unlink()
    reference(target)[0].save_pretrained(folder, max_shard_size="60KB")
    assert tokens_of(rounds_of(loaded("tiny/model"), [NO_DRAFTER], 4)) == generated(target, 4)
    assert sum(file.endswith(".safetensors") for file in hub.sent) > 1


def test_no_network_is_named_with_what_works_without(use_hub, dead_address):
    use_hub(dead_address)
    with refused("not downloaded yet, and the hub cannot be reached", "specview replay"):
        loaded("tiny/target")


@pytest.mark.parametrize(
    ("name", "cause", "next_step"),
    [
        ("tiny/gated", "is gated", "Accept its terms.*hf auth login"),
        ("tiny/typo", "no folder or hub model named tiny/typo", "spelling"),
        ("not a name!", "no folder or hub model", "spelling"),
        ("./no/such/folder", "is not a folder", "config.json"),
    ],
)
def test_a_model_that_cannot_be_had(hub, name, cause, next_step):
    with refused(cause, next_step):
        loaded(name)


@pytest.mark.parametrize(
    ("changes", "cause", "next_step"),
    [
        ({"intermediate_size": 2**33}, r"too large.* GB is free", "smaller model"),
        (
            {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]},
            "not a causal",
            "Pick",
        ),
        ({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "not a causal", "Pick"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "not a causal", "Pick"),
        (
            {"model_type": "mamba", "architectures": ["MambaForCausalLM"]},
            "roll back",
            "method none",
        ),
        ({"model_type": "next_years"}, "does not know.*next_years", "Upgrade"),
        (
            {"model_type": "own", "auto_map": {"AutoModelForCausalLM": "a.B"}},
            "own Python",
            "--trust",
        ),
    ],
)
def test_what_the_config_tells_is_refused_before_the_weights(
    hub, folder, changes, cause, next_step
):
    edit_config(folder, **changes)
    with refused(cause, next_step):
        loaded("tiny/model", NGRAM)
    assert "config.json" in hub.sent and "model.safetensors" not in hub.sent


def test_another_vocabulary_of_the_same_size_is_refused_before_either_models_weights(hub, folder):
    save_tokenizer(folder, order=range(255, -1, -1))
    with refused("vocabularies differ", "family"):
        loaded("tiny/target", Drafting("draft_model", "tiny/model", 3))
    assert "model.safetensors" not in hub.sent


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", b"{ cut", "Cannot load"),
        ("config.json", b"[]", "Cannot load"),
        ("model.safetensors", None, "lacks some or all of its weights"),
        ("model.safetensors", b"version https://git-lfs", "Cannot load"),
        ("tokenizer*", None, "no tokenizer"),
    ],
)
def test_a_damaged_folder(folder, file, content, cause):
    for path in folder.glob(file):
        path.unlink() if content is None else path.write_bytes(content)
    with refused(cause, "."):
        loaded(folder)


def test_missing_weights_are_never_filled_with_noise(folder):
    edit_config(folder, num_hidden_layers=3)
    with refused("lacks 9 of its weights", "whole language model"):
        loaded(folder)


def test_a_models_own_code_runs_only_with_the_flag(folder, tmp_path, target, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    mark = tmp_path / "ran"
    (folder / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        f"open({str(mark)!r}, 'w').close()\n"
        "class OwnConfig(LlamaConfig):\n    model_type = 'own'\n"
        "class Own(LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    code = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.Own"}
    edit_config(folder, model_type="own", auto_map=code)
    with refused("own Python code", "--trust-remote-code"):
        loaded(folder)
    assert not mark.exists()
    engine = loaded(folder, trust_remote_code=True)
    assert mark.exists() and tokens_of(rounds_of(engine, [NGRAM], 8)) == generated(target, 8)


def test_a_recurrent_target_refuses_a_later_change_to_drafting(tmp_path):
    engine = loaded(save_model(tmp_path, "mamba"))
    with refused("roll back", "method none"):
        engine.prepare(NGRAM)


@pytest.mark.parametrize(
    ("text", "cause"), [("a" * CONTEXT, f"{CONTEXT} tokens.*context of {CONTEXT}"), ("", "empty")]
)
def test_a_prompt_that_leaves_nothing_to_do(target, text, cause):
    with refused(cause, "."):
        rounds_of(loaded(target), [NO_DRAFTER], 1, text)


def test_an_unknown_dtype(target):
    with refused("no dtype 'int4'", "float32"):
        loaded(target, dtype="int4")


@pytest.mark.parametrize(
    ("drafting", "cause", "next_step"),
    [
        (Drafting("suffix", None, 3), "no method 'suffix'", "--engine vllm"),
        (Drafting("eagle3", None, 3), "needs a drafter", "--drafter"),
        (Drafting("draft_model"), "needs a drafter", "--drafter"),
        (Drafting("ngram", k=-1), "k cannot be -1", "from 0"),
        (Drafting("ngram", options={"quantization": "fp8"}), "no setting quantization", "Remove"),
        (Drafting("ngram", options={"prompt_lookup_max": "3"}), "cannot be '3'", "whole"),
        (
            Drafting("ngram", None, 3, {"prompt_lookup_min": 4, "prompt_lookup_max": 2}),
            "4 to 2",
            "<=",
        ),
    ],
)
def test_a_setting_that_the_engine_does_not_have(drafting, cause, next_step):
    with refused(cause, next_step):
        settle(drafting, "some/model")


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(defaults, "find_spec", lambda name: None)
    with refused("needs torch and transformers", r"pip install 'specview\[torch\]'"):
        defaults.require_torch()


def test_the_source_keeps_torch_out_of_the_apps_process():
    code = (
        "import sys, specview.engine.builtin.source as s; s.require_torch();"
        "sys.exit(bool({'torch', 'transformers', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
