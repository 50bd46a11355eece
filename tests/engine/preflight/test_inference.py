import pytest
from msgspec.structs import replace

from specview.engine.backends import BACKENDS
from specview.engine.live.source import EngineOptions
from specview.engine.preflight.inference import infer, launch_k, sweep_ks
from specview.engine.preflight.local import local_drafters
from specview.engine.vllm.checks import check
from specview.engine.vllm.command import speculative_config
from specview.sessions.model.settings import Drafting
from tests.engine.preflight.models import DFLASH, DSPARK, EAGLE3, TARGET, launch, speculators
from tests.rig.tiny_checkpoints import CONFIGS


@pytest.mark.parametrize(
    ("target", "drafter", "expected"),
    [
        ("qwen3", "eagle3", ("eagle3", 3, 8)),
        ("qwen3", "dflash", ("dflash", 7, 7)),
        ("qwen3", "dspark", ("dspark", 8, 8)),
        ("qwen3", "qwen3", ("draft_model", 4, 8)),
        ("qwen3", None, ("ngram", 4, 8)),
        ("mimo", None, ("mtp", 1, 8)),
        ("gemma4", "gemma4-assistant", ("mtp", 1, 8)),
    ],
)
def test_the_rigs_weightless_configs_are_understood_and_pass(tmp_path, target, drafter, expected):
    flags = ("--load-format", "dummy")
    options = launch(tmp_path, CONFIGS[target], CONFIGS.get(drafter), vllm_args=flags)
    assert (infer(options).method, infer(options).k, launch_k(options)) == expected
    assert check(options) == []


@pytest.mark.parametrize(
    ("drafter", "expected"),
    [
        (speculators("eagle3", 5), ("eagle3", 5, 9)),
        (speculators("dflash2", 4, block_size=8), ("dflash", 4, 4)),
        (speculators("dspark", 7, block_size=8), ("dspark", 7, 7)),
        (DFLASH, ("dflash", 15, 15)),
        (DFLASH | {"dflash_config": {"sample_from_anchor": True}}, ("dflash", 16, 16)),
        (DSPARK | {"sample_from_anchor": False}, ("dspark", 6, 6)),
        (EAGLE3 | {"architectures": ["LlamaForCausalLM"]}, ("eagle3", 3, 8)),
    ],
)
def test_method_default_k_and_largest_k_come_from_the_drafter(tmp_path, drafter, expected):
    options = launch(tmp_path, drafter=drafter)
    assert (infer(options).method, infer(options).k, launch_k(options)) == expected


@pytest.mark.parametrize(("k", "largest"), [(None, 6), (2, 6), (7, 9), (9, 12)])
def test_the_largest_mtp_k_is_a_multiple_of_the_layers(tmp_path, k, largest):
    target = {"text_config": TARGET | {"mtp_num_hidden_layers": 3}}
    assert launch_k(launch(tmp_path, target, k=k)) == largest


def test_what_the_user_gave_is_kept(tmp_path):
    options = launch(tmp_path, drafter=DFLASH, method="mine", k=0)
    assert infer(options) == options.drafting
    assert launch_k(launch(tmp_path, drafter=DFLASH, k=20)) == 20
    assert infer(launch(tmp_path, drafter=DFLASH, max_k=5)).k == 5


def test_a_measured_launch_gets_no_room(tmp_path):
    assert launch_k(launch(tmp_path, drafter=EAGLE3, k=2, kind="measure")) == 2


def test_the_builtin_engine_is_never_given_mtp(tmp_path):
    options = launch(tmp_path, TARGET | {"num_nextn_predict_layers": 1}, engine="torch")
    assert BACKENDS["torch"].infer(options).method == "ngram"


@pytest.mark.parametrize(
    ("drafter", "method"),
    [
        ("z-lab/Qwen3-8B-DFlash-b16", "dflash"),
        ("google/gemma-4-31B-it-assistant", "mtp"),
        ("eagle3-lovers/Qwen3-0.6B", "draft_model"),
    ],
)
def test_with_no_config_the_name_decides_and_nothing_is_refused(drafter, method):
    options = EngineOptions("vllm", "some/target", Drafting(None, drafter))
    assert infer(options).method == method
    assert check(options) == []


def test_a_block_drafter_launches_at_the_typed_k_and_a_sweep_still_tries_its_whole_block(tmp_path):
    options = launch(tmp_path, drafter=DFLASH, k=3)
    assert (launch_k(options), sweep_ks(options)) == (3, [1, 3, 5, 7, 11, 15])


SELF_DRAFTING = TARGET | {"model_type": "zaya", "single_forward": {"block_size": 12}}


def test_a_target_that_drafts_for_itself_gets_its_own_methods_within_its_block(tmp_path):
    options = launch(tmp_path, SELF_DRAFTING)
    assert infer(options) == Drafting("single_forward", None, 7)
    assert launch_k(options) == 7 and check(options) == []
    offered = [drafting.label for drafting in local_drafters(options.model)]
    assert offered == ["single_forward k=7", "double_forward k=11"]


@pytest.mark.parametrize(
    ("target", "method", "k", "words"),
    [
        (SELF_DRAFTING, "ngram", 3, "drafts for itself"),
        (SELF_DRAFTING, "single_forward", 12, "at most 11"),
        (TARGET, "double_forward", 3, "not trained for double_forward"),
    ],
)
def test_what_vllm_refuses_of_the_forward_methods_is_certain(tmp_path, target, method, k, words):
    [problem] = check(launch(tmp_path, target, method=method, k=k))
    assert problem.certain and words in problem.message


def test_double_forward_gets_its_seed_where_vllm_would_give_it(tmp_path):
    def inner(drafting):
        return speculative_config(drafting).get("speculator_options")

    left_out = infer(launch(tmp_path, SELF_DRAFTING, method="double_forward"))
    assert inner(left_out) == {"ar_seed": True}
    assert not inner(infer(launch(tmp_path, SELF_DRAFTING, method="double_forward", k=5)))
    assert not inner(replace(left_out, k=1))
    assert not inner(replace(left_out, method="single_forward"))


def test_a_key_that_is_left_out_for_a_method_is_named(tmp_path):
    drafting = Drafting("ngram", None, 3, {"dspark_draft_topk": 64})
    [problem] = check(launch(tmp_path, drafting=drafting))
    assert "dspark_draft_topk" in problem.message and not problem.certain
