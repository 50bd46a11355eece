"""Advice on k: the speed-up at every k, from the few that were timed.

Start at `advisor.advise`. `timed` and `watched` gather each drafter's runs, and `curves` makes a
curve of them, for which `model` predicts the ks that were not timed. `notes` says what is unknown,
`doubts` what looks wrong, and `mismatches` which runs could not be compared.
"""
