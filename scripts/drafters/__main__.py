"""Makes the bundled drafters from nothing but the target. What WORK already holds is not redone."""

import argparse
import random
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from scripts.drafters.answers import TARGET, write_answers
from scripts.drafters.batches import Answers
from scripts.drafters.distil import Recipe, distil
from scripts.drafters.networks import NETWORKS, Network
from scripts.drafters.pack import pack
from scripts.drafters.start import set_starting_weights
from specview.engine.machine.download import ModelFiles

BATCHES = 24  # files of answers to train on
WHITENING_ROWS = 160  # answers from which the starting weights are fitted
# A recipe named METHOD-rough is a first stage, from which a gentler one goes on.
_GENTLE = Recipe(
    steps=400,
    tokens=2400,
    one_token_share=0,
    draft_lengths=(1, 1, 2),
    learning_rate=2.5e-3,
    state_weight=2,
)
RECIPES = {
    "eagle3-rough": Recipe(steps=1250, tokens=1600, one_token_share=0.5, draft_lengths=(2, 2, 3)),
    "eagle3": replace(_GENTLE, starts_from="eagle3-rough"),
    "dspark": Recipe(steps=750, tokens=1400, one_token_share=0.6, draft_lengths=(2, 3, 3, 4, 4)),
    "dflash": Recipe(
        steps=420,
        tokens=1200,
        one_token_share=0.4,
        draft_lengths=(1, 2, 3, 4, 4),
        starts_from="dspark",
    ),
    "mtp-rough": Recipe(steps=1300, tokens=1600, one_token_share=0.7, draft_lengths=(2, 2, 3)),
    "mtp": replace(_GENTLE, steps=480, starts_from="mtp-rough"),
}


def trained(name: str, answers: Answers, target: dict[str, torch.Tensor], work: Path) -> Network:
    """Trains a network by the named recipe, and keeps a checkpoint for any later stage."""
    torch.manual_seed(0)
    random.seed(0)
    recipe = RECIPES[name]
    final_norm = target["model.norm.weight"].float()
    method = name.removesuffix("-rough")
    network = NETWORKS[method](target["model.embed_tokens.weight"])
    # Every stage whitens by the same sample, so that it can go on from another's weights.
    sample = answers.batch(random.sample(answers.rows, WHITENING_ROWS), with_gaps=False)
    set_starting_weights(network, sample, final_norm)
    if recipe.starts_from:  # not strict, since DFlash is DSpark without its tables
        network.load_state_dict(torch.load(work / f"{recipe.starts_from}.pt"), strict=False)
    distil(network, answers, recipe, final_norm)
    torch.save(network.state_dict(), work / f"{name}.pt")
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", metavar="WORK", type=Path, help="a folder with room for 5 GB")
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    files = ModelFiles(TARGET, lambda event: None)
    files.download_weights()
    write_answers(args.work, range(BATCHES))
    answers = Answers(sorted(args.work.glob("answers-*.safetensors")))
    target = load_file(files.folder / "model.safetensors")
    for name in args.only:
        path = args.work / f"{name}.safetensors"
        if not path.exists():
            print(f"Training {name}", flush=True)
            weights = trained(name, answers, target, args.work).weights()
            save_file({key: weight.detach().contiguous() for key, weight in weights.items()}, path)
        if name in NETWORKS:
            pack(name, load_file(path), answers.frequencies(), files.folder)


if __name__ == "__main__":
    main()
