"""Training prompts: templates, filled from lists and from the words of the target's vocabulary."""

import random
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

HERE = Path(__file__).parent
RAREST_WORD = 22_000  # token ids are roughly in order of frequency


def training_prompts(count: int, vocabulary: Mapping[str, int], seed: int) -> list[str]:
    lines = (HERE / "prompts.txt").read_text().splitlines()
    templates = [line.replace("\\n", "\n") for line in lines if not line.startswith("#")]
    slots = {
        slot: [value.strip() for value in values.split(",")]
        for slot, values in tomllib.loads((HERE / "slots.toml").read_text()).items()
    }
    common = sorted(token for token, number in vocabulary.items() if number < RAREST_WORD)
    slots["word"] = [token[1:] for token in common if re.fullmatch("Ġ[a-z]{5,}", token)]
    slots["name"] = [token[1:] for token in common if re.fullmatch("Ġ[A-Z][a-z]{4,}", token)]
    slots["few"] = [str(number) for number in range(2, 10)]
    slots["number"] = [str(number) for number in range(10, 200)]

    rng = random.Random(seed)
    prompts: dict[str, None] = {}
    while len(prompts) < count:
        template = rng.choice(templates)
        prompts[re.sub(r"\{(\w+)\}", lambda slot: rng.choice(slots[slot[1]]), template)] = None
    return list(prompts)
