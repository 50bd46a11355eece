"""How often `compare --fail-on length=5%,speed=5%` fails a seeded sweep of three values of k.

python -m benchmarks.gate [RUNS]
"""

import sys

from tests.support.gating import share_failed

CHANGES = {"nothing": None, "accepts 75% → 60%": {"chance": 0.6}, "15% slower": {"slowdown": 1.18}}


def main():
    runs = int(sys.argv[1]) if sys.argv[1:] else 60
    print(f"Goal: at most 5% where nothing changed. {runs:,} seeded pairs each.")
    print(f"{'prompts':>7} {'acceptance from':>16}", *(f"{name:>18}" for name in CHANGES))
    for prompts in (2, 8):
        for counts in (False, True):
            options = {"prompts": prompts, "counts": counts}
            shares = (share_failed(runs, worse=worse, **options) for worse in CHANGES.values())
            source = "totals" if counts else "rounds"
            print(f"{prompts:7} {source:>16}", *(f"{share:18.0%}" for share in shares), flush=True)


if __name__ == "__main__":
    main()
