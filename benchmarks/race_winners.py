"""How often a race names a winner, between equal drafters and between unequal ones. It is seeded.

python -m benchmarks.race_winners [RACES]

Each conversation suits some drafters better than others, as a subject does.
"""

import random
import sys

from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Sampling
from specview.sessions.whatif.race import race_ranking

K = 4
SPREAD = 0.15  # a conversation moves a drafter's chance of guessing a token by up to this much
EQUAL = (0.6, 0.6)
CASES = (  # the drafters' chances, the conversations, and the turns of each
    (EQUAL, 1, 20),
    (EQUAL, 3, 10),
    (EQUAL, 5, 10),
    (EQUAL, 12, 5),
    (EQUAL, 20, 1),
    ((0.6, 0.6, 0.6), 5, 10),
    ((0.75, 0.55), 12, 5),
)


def race_of_conversations(seed, chances, conversations, turns, tokens=30):
    """A session in which the conversations take turns."""
    rng = random.Random(seed)
    drafters = tuple(Drafting("eagle3", f"drafter{n}", K) for n in range(len(chances)))
    session = Session()
    session.apply(ev.LaunchStarted(0, 1, "vllm", "target", drafting=NO_DRAFTER))
    session.apply(ev.RaceStarted(0, 1, drafters))
    session.apply(ev.SegmentStarted(0, 1, 1, NO_DRAFTER, Sampling()))
    chances_in = []
    for _ in range(conversations):
        chances_in.append([chance + rng.uniform(-SPREAD, SPREAD) for chance in chances])
    for request in range(conversations * turns):
        conversation = request % conversations
        session.apply(ev.RequestStarted(0, request, prompt_ids=(1,), conversation=conversation))
        for _ in range(tokens):
            session.apply(ev.Round(0, request, 1, token_id=rng.randrange(1000)))
        for position in range(1, tokens):
            most = min(K, tokens - position)
            drafts = tuple(_draft(rng, chance, most) for chance in chances_in[conversation])
            session.apply(ev.RaceDrafts(0, request, position, drafts))
        session.apply(ev.RequestEnded(0, request))
    return session


def _draft(rng, chance, most_accepted):
    accepted = 0
    while accepted < most_accepted and rng.random() < chance:
        accepted += 1
    return ev.ScoredDraft(K, accepted)


def share_with_a_winner(races, conversations, turns, tokens=30, chances=EQUAL):
    winners = 0
    for seed in range(races):
        session = race_of_conversations(seed, chances, conversations, turns, tokens)
        winners += race_ranking(session, intervals=False).decided
    return winners / races


def main(races):
    for chances, conversations, turns in CASES:
        share = share_with_a_winner(races, conversations, turns, chances=chances)
        case = f"{chances}, {conversations} conversations of {turns} turns"
        print(f"{case}: a winner in {share:.1%} of {races} races", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
