import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.inspector.cli.commands import options
from specview.inspector.cli.commands.plan import plan_from
from specview.inspector.cli.commands.run import run_plan_from
from specview.inspector.cli.commands.sweep_plan import sweep_plan_from
from specview.inspector.cli.main import parse
from specview.inspector.profiles import load_profile, profiles_path, save_profile
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.model.settings import Drafting, Prompt, Sampling

ARGS = ["Qwen/Qwen3-8B", "--method", "dflash", "--max-tokens", "64", "--", "-tp", "2"]


def test_saving_one_profile_keeps_the_others():
    save_profile("big", ARGS)
    save_profile("qwen3.5", ["a"])
    save_profile("qwen3.5", ["b"])
    assert (load_profile("big"), load_profile("qwen3.5")) == (ARGS, ["b"])


def planned(line, command="run"):
    """The model is a folder that is not there, so that nothing asks the hub."""
    words = shlex.split(line) if isinstance(line, str) else line
    args = parse([command, *words])
    return plan_from(args, sweep=True) if command == "sweep" else run_plan_from(args)[0]


def saved(line):
    planned(f"/m --engine vllm --save-profile p {line}")
    return load_profile("p")


@pytest.mark.parametrize(
    ("stored", "given", "merged"),
    [
        ("--tensor-parallel-size 8", "--max-model-len 4096", None),
        ("--tensor_parallel_size=8 --enforce-eager", "-tp 2", "--enforce-eager -tp 2"),
        ("--enable-prefix-caching", "--no-enable-prefix-caching", "--no-enable-prefix-caching"),
        ("-cc.mode=3 -cc.backend=a", "-cc.mode=0", "-cc.backend=a -cc.mode=0"),
        ("-cc.mode=3", "--compilation-config {}", "--compilation-config {}"),
        ("--enable-lora", "--disable-lora", "--disable-lora"),
        ("--tensor-parallel 8", "-tp=2", "-tp=2"),
    ],
)
def test_vllm_arguments_replace_only_their_own_kind_in_a_profile(stored, given, merged):
    saved(f"-- {stored}")
    expected = merged or f"{stored} {given}"
    assert planned(f"--profile p -- {given}").options.vllm_args == tuple(expected.split())


@pytest.mark.parametrize("given", ["--temperature 0", "--temperature=0.0"])
def test_a_given_default_beats_the_profile_however_it_is_spelled(given):
    saved("--temperature 0.7 --top-p 0.5")
    assert planned(f"--profile p {given}").sampling == Sampling(0.0, 0.5)


def test_a_vllm_argument_leaves_our_option_of_the_same_name_alone():
    saved("--seed 7")
    plan = planned("--profile p -- --seed 1")
    assert (plan.sampling.seed, plan.options.vllm_args) == (7, ("--seed", "1"))


def test_our_option_beats_the_same_one_after_the_dashes_of_a_profile():
    saved("""-- --dtype float16 -sc '{"method": "suffix", "num_speculative_tokens": 9}' -tp 2""")
    config = """'{"method": "ngram", "num_speculative_tokens": 2}'"""
    options = planned(f"--profile p --dtype float32 --speculative-config {config}").options
    assert (options.dtype, options.vllm_args) == ("float32", ("-tp", "2"))
    assert options.drafting == Drafting("ngram", None, 2)


def test_flags_for_one_run_are_not_saved():
    line = "sweep --engine vllm --save-profile q --dry-run --resume"
    line += " --temperature=0.5 -k1,3 --save=f /m"
    sweep_plan_from(parse(line.split()))
    assert load_profile("q") == ["/m", "--engine", "vllm", "-k", "1,3", "--temperature", "0.5"]
    assert planned("--profile q", "sweep").sampling.temperature == 0.5


def test_a_stored_profile_with_abbreviations_and_its_own_saving_flag_opens_whole():
    words = shlex.split("/m --e vllm --save-prof q --temp .7 --meth=ngram -k2 -- -tp 8")
    save_profile("q", words)
    plan = planned("--profile q")
    assert (plan.sampling.temperature, plan.options.vllm_args) == (0.7, ("-tp", "8"))
    assert (plan.options.model, plan.options.drafting) == ("/m", Drafting("ngram", None, 2))
    assert load_profile("q") == words


def test_a_newer_flag_leaves_a_stored_abbreviation_its_meaning(monkeypatch):
    def with_another(parser, add=options.add_run_arguments):
        add(parser)
        parser.add_argument("--tempo")

    monkeypatch.setattr(options, "add_run_arguments", with_another)
    save_profile("p", ["--temp", "0.5", "--tempo", "quick", "--dr", "small", "--enc=gbk"])
    args = parse(["run", "--profile", "p"])
    assert (args.temperature, args.tempo) == (0.5, "quick")
    assert (args.drafter, args.encoding) == ("small", "gbk")


def test_an_abbreviation_on_the_command_line_is_refused_with_the_full_flag():
    with pytest.raises(UsageError) as refusal:
        parse(["run", "/m", "--temp=0.5"])
    assert refusal.value.next_step == "Did you mean --temperature?"
    with pytest.raises(UsageError, match="unrecognized arguments: --js"):
        parse(["report", "tour", "--js"])


def test_a_profile_can_be_saved_from_another():
    saved("--seed 7 -- -tp 2")
    planned("--profile p --seed 8 --save-profile q")
    assert load_profile("q") == shlex.split("/m --engine vllm --seed 8 -- -tp 2")


def test_a_profile_that_the_command_cannot_take_is_named():
    save_profile("p", ["--repeats", "2"])
    with pytest.raises(UsageError, match=r"profile p .*--repeats"):
        parse(["run", "--profile", "p"])


@given(st.text(), st.sampled_from(["token: ", "-", "--api-key="]))
def test_any_prompt_comes_back_as_typed(text, start):
    typed = f"{start}{text}."
    planned(["/m", "--engine", "vllm", f"--prompt={typed}", "--save-profile", "p"])
    assert planned("--profile p").prompts == [Prompt.of(typed)]


def test_secrets_are_left_out_with_their_flags():
    secrets = """--hf-token=sk-3 --extra '{"api_key": "sk-4"}' --api-key sk-1 sk-2"""
    drafter = "--method eagle3=/d --method eagle3=https://me:sk-5@host/d -k 2"
    words = saved(f"{drafter} -- --enforce-eager {secrets} -tp=2 -O3")
    assert shlex.join(words[3:]) == "--method eagle3=/d -k 2 -- --enforce-eager -tp=2 -O3"
    assert "sk-" not in profiles_path().read_text()


def test_an_unknown_name_lists_the_saved_ones():
    save_profile("big", ARGS)
    with pytest.raises(UsageError) as caught:
        load_profile("bog")
    assert "big" in caught.value.next_step


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    path = save_profile("big", ARGS)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_profile("big") == ARGS


@pytest.mark.parametrize(
    "content",
    ["[profiles.a", "profiles = 3", "[profiles.a]\nargs = 'x'", "a = " + "[" * 9000],
    ids=len,
)
def test_a_damaged_file_is_never_overwritten(content):
    path = profiles_path()
    path.parent.mkdir()
    path.write_text(content)
    with pytest.raises(SpecviewError, match=r"profiles\.toml"):
        save_profile("b", ARGS)
    assert path.read_text() == content


@pytest.mark.parametrize(("system", "encoding"), [("你好", "gbk"), ("café", "cp1252")])
def test_a_file_in_a_legacy_encoding_is_refused_and_left_as_it_is(system, encoding):
    content = f'[profiles.a]\nargs = ["--system", "{system}"]\n'.encode(encoding)
    path = profiles_path()
    path.parent.mkdir()
    path.write_bytes(content)
    for use in (lambda: load_profile("a"), lambda: save_profile("b", ARGS)):
        with pytest.raises(SpecviewError, match="line 2: this is not UTF-8") as raised:
            use()
        assert "Save it as UTF-8" in raised.value.next_step
    assert path.read_bytes() == content


def test_an_empty_profile_name_asks_for_none():
    assert planned("/m --engine vllm --profile=").options.model == "/m"


def test_two_dashes_as_a_value_are_kept_or_refused():
    """Which of the two depends on Python's release."""
    try:
        assert parse(["run", "--prompt=--"]).prompt == ["--"]
    except UsageError as error:
        assert "--prompt" in error.message
