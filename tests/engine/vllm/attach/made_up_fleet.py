"""The events of a seeded fleet whose bad replicas are known."""

import random

from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting


class MadeUpFleet:
    def __init__(self, size, seed=0, ks=None, models=None):
        self.random, self.t = random.Random(seed), 0
        self.ks = [(ks or {}).get(number, 4) for number in range(size)]
        self.events = [
            ev.LaunchStarted(0, 1, "attach", "org/model", "observe", Drafting(k=4)),
            ev.LaunchReady(0, 1),
        ]
        for number, k in enumerate(self.ks):
            names = {"replica": f"gpu{number}", "model": (models or {}).get(number, "org/model")}
            self.events.append(ev.SegmentStarted(0, number + 1, 1, Drafting(k=k), **names))

    def run(self, seconds, rounds=300, chances=None):
        """Each second a replica has other prompts, which move its chance of acceptance."""
        for _ in range(seconds):
            self.t += 1
            for number, k in enumerate(self.ks):
                chance = (chances or {}).get(number, 0.75) + self.random.gauss(0, 0.04)
                reached, accepted_at = rounds, []
                for _ in range(k):
                    reached = sum(self.random.random() < chance for _ in range(reached))
                    accepted_at.append(reached)
                accepted = sum(accepted_at)
                counts = (rounds, rounds * k, accepted, tuple(accepted_at), rounds + accepted, 1)
                self.events.append(ev.Counts(self.t, number + 1, *counts))
        return self
