"""How often a healthy run gets a finding, by its length.

python -m benchmarks.false_findings [RUNS]
"""

import sys

from tests.support.healthy import false_finding_rate

GOAL = 0.02


def main():
    runs = int(sys.argv[1]) if sys.argv[1:] else 500
    print(f"Goal: under {GOAL:.0%}. {runs:,} seeded runs each.\n rounds  recording     log")
    for rounds in (10, 20, 40, 70, 100, 150, 300, 1000, 3000):
        recording, log = (false_finding_rate(rounds, runs, counts) for counts in (False, True))
        print(f"{rounds:7,} {recording:10.1%} {log:7.1%}")


if __name__ == "__main__":
    main()
