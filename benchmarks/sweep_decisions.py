"""How often a default sweep decides rightly, and at what cost in launches.

python -m benchmarks.sweep_decisions [RUNS]
"""

import sys
from statistics import fmean

from tests.support import seeded_sweeps as seeded

SIZES = (2, 6, 12)  # settings, with the baseline


def main():
    runs = int(sys.argv[1]) if sys.argv[1:] else 1000
    print(f"{runs:,} seeded sweeps for each figure. Passes differ by {seeded.PASS_SPREAD:.0%}.")
    print("Percentages of starts are standard deviations. In brackets: the mean launches.")
    print(f"{'':48}", *(f"{f'{size} settings':>14}" for size in SIZES))

    def sweeps(best, others, spread):
        return [
            seeded.seeded_sweeps([best] + [others] * (size - 2), spread, runs) for size in SIZES
        ]

    print("A winner where none is faster. Goal: at most 5%.")
    for spread in (0, 0.015, 0.03, 0.05):
        title = f"all at 1.0×, starts differ by {spread:.1%}"
        print_row(title, sweeps(1.0, 1.0, spread), seeded.share_with_a_winner)

    print("A true 1.3× is found, with starts that differ by 3%. Goal: at least 90%.")
    print_row("the other rivals at 1.0×", sweeps(1.3, 1.0, 0.03), seeded.share_found)

    print("The 95% interval covers the truth, with starts that differ by 5%. Goal: at least 90%.")
    for best, others in ((1.0, 1.0), (1.1, 1.0), (1.3, 1.0), (1.3, 1.3)):
        found, title = sweeps(best, others, 0.05), f"one at {best}×, the rest at {others}×"
        print_row(f"{title}: every rival's", found, seeded.share_of_all_covered)
        print_row(f"{title}: the decision's", found, seeded.share_of_leaders_covered)

    print("A clear 2× is decided with one launch of each setting. Goal: always.")
    for spread in (0.03, 0.05):
        title = f"the rest at 1.0×, starts differ by {spread:.0%}"
        print_row(title, sweeps(2.0, 1.0, spread), share_without_relaunch)


def share_without_relaunch(sweeps):
    return fmean(
        sweep.decision.verdict == "speculate" and sweep.launches == len(sweep.speedups) + 1
        for sweep in sweeps
    )


def print_row(title, by_size, share):
    cells = []
    for sweeps in by_size:
        launches = fmean(sweep.launches for sweep in sweeps)
        cells.append(f"{share(sweeps):7.1%} ({launches:4.1f})")
    print(f"  {title:46}", *cells, flush=True)


if __name__ == "__main__":
    main()
