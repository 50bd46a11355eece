"""Makes the bundled drafters from nothing but the target. What WORK already holds is not redone."""

import argparse
import random
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from scripts.drafters.answers import TARGET, write_answers
from scripts.drafters.batches import Answers
from scripts.drafters.distil import Recipe, distil
from scripts.drafters.networks import NETWORKS, Network
from scripts.drafters.pack import pack
from scripts.drafters.start import start
from specview.engine.hub import ModelFiles

BATCHES = 18  # of answers
RECIPES = {
    "eagle3": Recipe(steps=1250, tokens=1600, single=0.5, lengths=(2, 2, 3)),
    "dspark": Recipe(steps=850, tokens=1400, single=0.6, lengths=(2, 3, 3, 4, 4)),
    "dflash": Recipe(steps=550, tokens=1200, single=0.4, lengths=(1, 2, 3, 4, 4)),
    "mtp": Recipe(steps=1300, tokens=1600, single=0.7, lengths=(2, 2, 3)),
}


def trained(method: str, answers: Answers, target: dict[str, torch.Tensor], work: Path) -> Network:
    torch.manual_seed(0)
    random.seed(0)
    final_norm = target["model.norm.weight"].float()
    network = NETWORKS[method](target["model.embed_tokens.weight"])
    start(network, answers.batch(random.sample(answers.rows, 160), gaps=False), final_norm)
    if method == "dflash":  # DSpark without its tables. The seed whitens both alike.
        network.load_state_dict(torch.load(work / "dspark.pt"), strict=False)
    distil(network, answers, RECIPES[method], final_norm)
    torch.save(network.state_dict(), work / f"{method}.pt")
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", metavar="WORK", type=Path, help="a folder with room for 3 GB")
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    files = ModelFiles(TARGET, lambda event: None)
    files.download_weights()
    write_answers(args.work, range(BATCHES))
    answers = Answers(sorted(args.work.glob("answers-*.safetensors")))
    target = load_file(files.folder / "model.safetensors")
    for method in args.only:
        if not (path := args.work / f"{method}.safetensors").exists():
            print(f"Training {method}", flush=True)
            weights = trained(method, answers, target, args.work).weights()
            save_file({name: one.detach().contiguous() for name, one in weights.items()}, path)
        pack(method, load_file(path), answers.frequencies(), files.folder)


if __name__ == "__main__":
    main()
