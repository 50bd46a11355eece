"""How soon an audit finds a fault, and how often it finds one that is not there.

python -m benchmarks.audit_power [RUNS]

A real model's distributions in bfloat16 are computed once: in decode steps for the server, and in
a prefill for the scorer, so that the two round differently. Each run draws its positions from them.
The drafts are the favourites of another real model.
"""

import random
import sys
from pathlib import Path

import platformdirs
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

from specview.sessions.audit.answers import AuditedAnswer, AuditedToken
from specview.sessions.audit.auditor import Auditor
from specview.sessions.audit.noise import NEAR_TIE, RoundingNoise
from specview.sessions.audit.scores import SamplingRules, TokenScore
from specview.sessions.model.tokens import Fate
from tests.rig import LARGE, SMALL

CACHE = Path(platformdirs.user_cache_dir("specview-benchmarks")) / "audit-logits.pt"
PROMPTS = (
    "Explain how rain forms.",
    "Write a Python function that merges two sorted lists.",
    "Tell a short story about a lighthouse.",
    "A train covers 180 km in 2.5 hours. What is its speed? Show the steps.",
    "Write an email that asks a colleague for a report.",
    "Give a JSON object that describes a book.",
    "What are the good and bad sides of remote work?",
    "Give a recipe for pancakes.",
)
STEPS, ANSWER_TOKENS, K, TOP = 96, 50, 3, 20
GREEDY, NUCLEUS, UNCUT = SamplingRules(), SamplingRules(0.7, 0.9), SamplingRules(1.0)


@torch.inference_mode()
def real_logits():
    """Returns the decode steps' logits, the prefill's, and a draft, for each position."""
    if CACHE.exists():
        return torch.load(CACHE)
    logging.disable_progress_bar()
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(SMALL, padding_side="left")
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    target = AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.bfloat16)
    made = target.generate(
        **inputs,
        do_sample=True,
        temperature=0.7,
        top_p=0.9,
        min_new_tokens=STEPS,
        max_new_tokens=STEPS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    decoded = torch.stack(made.logits, 1).flatten(0, 1).bfloat16()
    drafter = AutoModelForCausalLM.from_pretrained(LARGE, dtype=torch.float32)
    prefilled, drafts = [], []
    for sequence, mask in zip(made.sequences, inputs["attention_mask"], strict=True):
        ids = sequence[int((mask == 0).sum()) : -1][None]
        prefilled.append(target(ids, logits_to_keep=STEPS).logits[0])
        drafts.append(drafter(ids, logits_to_keep=STEPS).logits[0].argmax(-1))
    found = decoded, torch.cat(prefilled), torch.cat(drafts)
    CACHE.parent.mkdir(parents=True, exist_ok=True)
    torch.save(found, CACHE)
    return found


class Scores:
    def __init__(self, logits):
        logprobs = logits.float().log_softmax(-1)
        best = logprobs.topk(TOP)
        self._logprobs = logprobs.numpy()
        self._likeliest = [
            TokenScore.of(0, 0, dict(zip(ids, values, strict=True)), {})
            for ids, values in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    def of(self, position, token):
        logprob = float(self._logprobs[position, token])
        return self._likeliest[position]._replace(token=token, logprob=logprob)


class Draws:
    """Draws from each position's whole distribution, in batches."""

    def __init__(self, logits, rules):
        self._pools = [[] for _ in logits]
        self._generator = torch.Generator().manual_seed(0)
        self._sums, self._tokens = logits.float().sort(descending=True, stable=True)
        if rules.is_greedy:
            self._sums = torch.ones(len(logits), 1)
        else:
            chances = (self._sums / rules.temperature).softmax(-1)
            if rules.top_p < 1:
                chances[chances.cumsum(-1) - chances >= rules.top_p] = 0
            self._sums = chances.cumsum(-1)

    def at(self, position):
        pool = self._pools[position]
        if not pool:
            sums = self._sums[position]
            places = torch.searchsorted(sums, torch.rand(256, generator=self._generator) * sums[-1])
            pool += self._tokens[position, places].tolist()
        return pool.pop()


class SimulatedServer:
    def __init__(self, decoded, prefilled, drafts):
        self._decoded = Scores(decoded)
        self._prefilled = Scores(prefilled)
        self._draws = {rules: Draws(decoded, rules) for rules in (GREEDY, NUCLEUS, UNCUT)}
        self._drafts = drafts.tolist()

    def answer(self, rng, asked, served=None, unchecked=0.0, resamples_the_draft=False):
        """A draft is kept if a draw equals it, and the draw is otherwise a sound correction."""
        draws = self._draws[served or asked]
        tokens, scores = [], []
        accepted = K
        for position in rng.choices(range(len(self._drafts)), k=ANSWER_TOKENS):
            token, draft = draws.at(position), self._drafts[position]
            if accepted == K:
                draft, fate, accepted = None, Fate.BONUS if tokens else Fate.PLAIN, 0
            elif token == draft or rng.random() < unchecked:
                token, fate, accepted = draft, Fate.ACCEPTED, accepted + 1
            else:
                token = draws.at(position) if resamples_the_draft else token
                fate, accepted = Fate.CORRECTION, 0
            tokens.append(AuditedToken(token, "", fate, draft, 0.0))
            scores.append(self._prefilled.of(position, token))
        return AuditedAnswer(0, (0,), tokens, asked), scores

    def auditor(self, rng):
        """It has compared two short texts in decode steps and in a prefill, as the command does."""
        noise = RoundingNoise(NEAR_TIE)
        for _ in range(2):
            positions = rng.choices(range(len(self._drafts)), k=32)
            decoded = [self._decoded.of(position, 0) for position in positions]
            noise.compare(decoded, [self._prefilled.of(position, 0) for position in positions])
        return Auditor(noise)

    def tokens_to_a_fault(self, seed, limit, asked, **faults):
        """Looks at the verdict after every answer. Returns None if no fault was found."""
        rng = random.Random(seed)
        auditor = self.auditor(rng)
        while auditor.tokens < limit:
            auditor.add(*self.answer(rng, asked, **faults))
            if auditor.found_fault:
                return auditor.tokens
        return None


def name_of(rules):
    return "greedy" if rules.is_greedy else f"T={rules.temperature:g} p={rules.top_p:g}"


def row(server, label, runs, limit, asked, **faults):
    found = [server.tokens_to_a_fault(seed, limit, asked, **faults) for seed in range(runs)]
    found = sorted(tokens for tokens in found if tokens)
    words = f"{label:36} {name_of(asked):12} {limit:8,} tokens: faulty in {len(found)} of {runs}"
    if len(found) >= 0.95 * runs:
        words += f"; 95% by {found[max(round(0.95 * runs) - 1, 0)]:,} tokens"
    print(words, flush=True)


def main():
    runs = int(sys.argv[1]) if sys.argv[1:] else 400
    torch.set_num_threads(1)
    decoded, prefilled, drafts = real_logits()
    server = SimulatedServer(decoded, prefilled, drafts)
    agreed = (decoded.argmax(-1) == drafts).float().mean()
    near_tie = server.auditor(random.Random(0)).noise.near_tie
    print(f"{len(drafts)} positions; {agreed:.0%} of drafts are right; near-tie {near_tie:.2f}.")
    print("Goal: a sound server is faulty in at most 1% of runs, and a fault is found in 95%.")
    row(server, "greedy served", runs, 300, NUCLEUS, served=GREEDY)
    for rules in (NUCLEUS, UNCUT):
        row(server, "the resample keeps the draft", runs, 3000, rules, resamples_the_draft=True)
    for rules in (GREEDY, NUCLEUS, UNCUT):
        row(server, "10% of drafts unchecked", runs, 3000, rules, unchecked=0.1)
    for rules in (GREEDY, NUCLEUS, UNCUT):
        row(server, "sound", runs, 1500, rules)
        row(server, "sound", max(runs // 100, 1), 50_000, rules)
    # Like a quantised MoE: every logit is off by more, and one position in 100 by far more.
    spreads = torch.where(torch.arange(len(drafts)) % 100 == 0, 0.8, 0.2)[:, None]
    errors = torch.randn(prefilled.shape, generator=torch.Generator().manual_seed(0)) * spreads
    del server
    coarse = SimulatedServer(decoded, prefilled + errors, drafts)
    for rules in (GREEDY, NUCLEUS):
        row(coarse, "sound, with coarse rounding", runs // 2, 1500, rules)


if __name__ == "__main__":
    main()
