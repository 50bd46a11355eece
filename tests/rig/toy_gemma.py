"""A Gemma 4 target and its assistant, trained from nothing in seconds with transformers' classes.

In their language each letter follows from the two before it. The target learns most of it. The
assistant is stopped early, so that some of its drafts are accepted and some are not.
"""

import json

import torch
from torch.nn.functional import cross_entropy
from transformers import AutoConfig, AutoModelForCausalLM

from tests.engine.builtin.tiny import END, save_tokenizer
from tests.rig.tiny_checkpoints import CONFIGS

LETTERS = 8
WINDOW = 8  # far shorter than a test's text
TEXT_LENGTH = 48
DEPTH = 3  # draft positions that the assistant is trained for
SIZES = {
    "vocab_size": END + 1,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": WINDOW,
    "initializer_range": 0.1,
    "dtype": "float32",
    "bos_token_id": END,
    "eos_token_id": END,
}
TARGET = CONFIGS["gemma4"] | SIZES | {"hidden_size": 64}
ASSISTANT = CONFIGS["gemma4-assistant"] | {
    "backbone_hidden_size": TARGET["hidden_size"],
    "text_config": CONFIGS["gemma4-assistant"]["text_config"] | SIZES | {"hidden_size": 32},
}


class ToyGemma:
    def __init__(self):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            # Each row is a permutation, so a text goes a long way before it repeats.
            self._next_letter = torch.rand(LETTERS, LETTERS).argsort()
            self.target, self.assistant = _untrained(TARGET), _untrained(ASSISTANT)
            _train(self.target, self._target_loss, steps=150)
            _train(self.assistant, self._assistant_loss, steps=45)

    def save(self, root):
        """Returns the target's folder and the assistant's."""
        for name, model in (("target", self.target), ("assistant", self.assistant)):
            model.save_pretrained(root / name)
            save_tokenizer(root / name)
        return str(root / "target"), str(root / "assistant")

    def continued(self, texts, length):
        """Each row of tokens, continued by the language's rule."""
        letters = list((texts - ord("a")).T)
        while len(letters) < length:
            letters.append(self._next_letter[letters[-1], letters[-2]])
        return torch.stack(letters, 1) + ord("a")

    def draft_logits(self, texts, guesses):
        """The assistant's scores after `texts`, and after each of the `guesses` in turn.

        The target has not yet read the last token of a text. As in vLLM, every step is at the
        position of the token before it, and attends to the target's keys and values up to there.
        """
        read = self.target.model(texts[:, :-1], use_cache=False, return_shared_kv_states=True)
        shared = dict(read.shared_kv_states)
        shared["sliding_attention"] = [part[:, :, -WINDOW:] for part in shared["sliding_attention"]]
        position = torch.tensor([[texts.shape[1] - 2]])
        hidden, logits = read.last_hidden_state[:, -1:], []
        for token in torch.cat([texts[:, -1:], guesses], 1).split(1, 1):
            inputs = torch.cat([self.target.get_input_embeddings()(token), hidden], -1)
            step = self.assistant(
                inputs_embeds=inputs, position_ids=position, shared_kv_states=shared
            )
            hidden = step.last_hidden_state
            logits.append(step.logits)
        return torch.cat(logits, 1)

    def _texts(self, count, length):
        return self.continued(ord("a") + torch.randint(LETTERS, (count, 2)), length)

    def _target_loss(self):
        texts = self._texts(8, TEXT_LENGTH)
        logits = self.target(texts[:, :-1], use_cache=False).logits
        return cross_entropy(logits[:, 1:].mT, texts[:, 2:])

    def _assistant_loss(self):
        known = int(torch.randint(3, 2 * WINDOW, ()))
        texts, wanted = self._texts(48, known + DEPTH).split([known, DEPTH], 1)
        return cross_entropy(self.draft_logits(texts, wanted[:, :-1]).mT, wanted)


def _untrained(config):
    copy = json.loads(json.dumps(config))  # transformers takes keys out of a nested config
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(**copy))


def _train(model, loss, steps):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    model.eval().requires_grad_(False)
