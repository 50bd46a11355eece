"""EngineOptions that launch the fake."""

import json
import sys
from pathlib import Path

from specview.engine.live.source import EngineOptions
from specview.sessions.model.settings import Drafting
from tests.engine.vllm.fake.model import PIECES, SPECIAL

ROOT = Path(__file__).parents[4]
DRAFTING = Drafting("eagle3", "drafter", 3)


def fake_options(folder, faults="", step_seconds=0.002, version="0.35.0", env=None, **changes):
    """`faults` are words for serve.py and engine.py, as are the drafters "broken" and "endless"."""
    program, model = folder / "vllm", folder / "model"
    program.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec echo {version}\n'
        f'cd "{ROOT}" && exec "{sys.executable}" -m tests.engine.vllm.fake.serve "$@"\n'
    )
    program.chmod(0o755)
    model.mkdir(exist_ok=True)
    tokenizer = {
        "model": {"vocab": {piece: token for token, piece in enumerate(PIECES)}},
        "added_tokens": [{"id": SPECIAL, "content": PIECES[SPECIAL], "special": True}],
    }
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"FAKE_FAULTS": faults, "FAKE_STEP_SECONDS": str(step_seconds)}
    fields = {
        "model": str(model),
        "drafting": DRAFTING,
        "max_k": 5,
        "vllm": str(program),
        "env": {"TEST_MARK": str(folder), "HF_HUB_OFFLINE": "1", **settings, **(env or {})},
    }
    return EngineOptions("vllm", **fields | changes)
