"""How many launches a grid takes, counted on the scripted engine by the real runner."""

import sys

from tests.engine.sweep.scripted import Script, plan_of

KS = (1, 3, 5)
CONCURRENCIES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
MOST_LAUNCHES = 4


def main():
    script = Script()
    plan = plan_of(ks=KS, concurrencies=CONCURRENCIES, repeats=1, max_tokens=4)
    rows = script.run(plan).outcome.rows
    measured = sum(row.measured is not None for row in rows)
    print(
        f"{len(KS)} ks and the baseline at {len(CONCURRENCIES)} concurrencies: {measured} settings "
        f"timed in {len(script.started)} launches, before any confirmation. "
        f"Goal: at most {MOST_LAUNCHES}."
    )
    return len(script.started) > MOST_LAUNCHES or measured < len(rows)


if __name__ == "__main__":
    sys.exit(main())
