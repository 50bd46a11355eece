"""Tests whether the target could have written a recording's answers. Start at auditor.py.

answers.py picks the answers, and scores.py has what the target says of each token. token_tests.py
tests those tokens, with the bets of evidence.py and the allowance for rounding of noise.py.
places.py finds what a fault goes with, and result.py holds the outcome.

Nothing here runs a model: `specview.engine.audit` gets the scores.
"""
