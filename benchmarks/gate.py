"""What the gate says of seeded pairs of sweeps, made as docs/ci.md makes them.

python -m benchmarks.gate [RUNS]
"""

import sys

from tests.support.gating import CI_RECIPE, Recipe, share_of_results

CHANGES = {
    "nothing changed": {},
    "accepts 75% → 70%": {"chance": 0.70},
    "10% slower": {"slowdown": 1 / 0.90},
    "15% slower": {"slowdown": 1 / 0.85},
}
RECIPES = (
    CI_RECIPE,
    Recipe(prompts=64, launches=3, speed_limit=0.05),
    Recipe(prompts=18, launches=3, speed_limit=0.08),
    Recipe(prompts=64, launches=1, speed_limit=0.08),
)


def main():
    runs = int(sys.argv[1]) if sys.argv[1:] else 200
    print(f"{runs:,} seeded pairs each, with starts that differ by 3% and a length limit of 5%.")
    print("Each cell is passed / undecided / regressed. The first row is that of docs/ci.md.")
    print("Goal: it passes at least 95% where nothing changed.")
    print("prompts launches speed limit", *(f"{name:>20}" for name in CHANGES))
    for recipe in RECIPES:
        cells = []
        for change in CHANGES.values():
            shares = share_of_results(recipe, runs, **change)
            percents = (f"{100 * shares[result]:.1f}" for result in shares)
            cells.append(f"{' / '.join(percents):>20}")
        print(
            f"{recipe.prompts:7} {recipe.launches:8} {recipe.speed_limit:11.0%}", *cells, flush=True
        )


if __name__ == "__main__":
    main()
