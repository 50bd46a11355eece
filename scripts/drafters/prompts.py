"""Training prompts: templates, filled from lists and from the words of the target's vocabulary."""

import random
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

HERE = Path(__file__).parent
SLOT = re.compile(r"\{(?P<name>\w+)\}")
RAREST_WORD = 22_000  # token ids are roughly in order of frequency


def training_prompts(count: int, vocabulary: Mapping[str, int], seed: int) -> list[str]:
    """That many different prompts."""
    lines = (HERE / "prompts.txt").read_text().splitlines()
    templates = [line.replace("\\n", "\n") for line in lines if not line.startswith("#")]
    slots = slot_values(vocabulary)
    rng = random.Random(seed)
    prompts: dict[str, None] = {}  # a set that keeps its order
    while len(prompts) < count:
        template = rng.choice(templates)
        prompt = SLOT.sub(lambda slot: rng.choice(slots[slot["name"]]), template)
        prompts[prompt] = None
    return list(prompts)


def slot_values(vocabulary: Mapping[str, int]) -> dict[str, list[str]]:
    """What each slot of a template may be filled with."""
    slots = {}
    for slot, values in tomllib.loads((HERE / "slots.toml").read_text()).items():
        slots[slot] = [value.strip() for value in values.split(",")]
    # In the tokenizer's vocabulary, Ġ is the space before a word.
    common = sorted(token for token, number in vocabulary.items() if number < RAREST_WORD)
    slots["word"] = [token[1:] for token in common if re.fullmatch("Ġ[a-z]{5,}", token)]
    slots["name"] = [token[1:] for token in common if re.fullmatch("Ġ[A-Z][a-z]{4,}", token)]
    slots["few"] = [str(number) for number in range(2, 10)]
    slots["number"] = [str(number) for number in range(10, 200)]
    return slots
