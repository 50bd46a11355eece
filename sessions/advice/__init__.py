"""Advice on k: the speed-up at every k, from the few that were timed.

Start at `advisor.advise`. `curves` gathers each drafter's runs, `model` predicts the ks that were
not timed, and `notes` says what is unknown or in doubt.
"""
