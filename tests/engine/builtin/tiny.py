"""Real architectures, tiny and seeded, saved as model folders with a tokenizer of single bytes."""

import json

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from specview.engine.builtin.engine import BuiltinEngine
from specview.engine.live.source import EngineOptions
from specview.sessions.model.settings import NO_DRAFTER, Prompt, Sampling

END = 256
CONTEXT = 400
PROMPT = "abc abd abc abe abc abd abc"
GREEDY = Sampling()
TEMPLATE = (
    "{% for m in messages %}"
    "{% if m.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}"
    "{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"
    "assistant: {% if enable_thinking %}<think>\n{% endif %}"
)
SIZES = {
    "vocab_size": END + 1,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": CONTEXT,
    "bos_token_id": END,
    "eos_token_id": END,
    "pad_token_id": END,
}


def save_model(folder, kind="llama", noise=0.0, ends=False, saved_as=torch.float32, **settings):
    """With `noise`, a drafter that mostly agrees with the model made without."""
    config = AutoConfig.for_model(kind, **{**SIZES, "tie_word_embeddings": False, **settings})
    model = AutoModelForCausalLM.from_config(config)
    weights, errors = torch.Generator().manual_seed(1), torch.Generator().manual_seed(2)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            gain = parameter.ndim == 1 and not name.endswith("bias")
            parameter.normal_(float(gain), 0.3 if parameter.ndim > 1 else 0.05, generator=weights)
            parameter += noise * torch.randn(parameter.shape, generator=errors)
        # Few likely tokens make text that repeats now and then, as n-gram lookup needs.
        head = model.get_output_embeddings().weight
        head[ord("m") : END + (not ends)] = head[: ord("a")] = head[END + 1 :] = 0
    model.to(saved_as).save_pretrained(folder)
    save_tokenizer(folder)
    return str(folder)


def save_tokenizer(folder, order=range(256)):
    """Token n is byte n."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    names = {b: chr(b) for b in visible} | {b: chr(256 + i) for i, b in enumerate(hidden)}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": END, "content": "<|end|>", "special": True, **flags}],
        "pre_tokenizer": bytewise,
        "decoder": bytewise,
        "model": {"type": "BPE", "vocab": {names[b]: i for i, b in enumerate(order)}, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|end|>",
        "chat_template": TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def loaded(model, drafting=NO_DRAFTER, report=lambda event: None, **options):
    """An engine in this process."""
    engine = BuiltinEngine(report)
    engine.ready = engine.load(
        EngineOptions("torch", str(model), **{"raw": True, **options}), drafting
    )
    return engine


def rounds_of(engine, draftings, max_tokens, text=PROMPT, sampling=GREEDY):
    """Answers once, with each round taking the next of the draftings, in a circle."""
    engine.open(1, Prompt.of(text), sampling, max_tokens)
    rounds, ending = [], None
    while not ending:
        round_, ending = engine.advance(1, draftings[len(rounds) % len(draftings)])
        rounds.append(round_)
    engine.release(1)
    return rounds


def tokens_of(rounds):
    return [token for round_ in rounds for token in round_.kept_ids]


def reference(model):
    module = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    return module, AutoTokenizer.from_pretrained(model)


def generated(model, max_tokens, text=PROMPT, **settings):
    """What transformers' own greedy `generate` writes."""
    module, tokenizer = reference(model)
    prompt = torch.tensor([tokenizer.encode(text)])
    output = module.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=max_tokens,
        do_sample=False,
        **settings,
    )
    return output[0, prompt.shape[1] :].tolist()
