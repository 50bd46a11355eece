"""Tests whether the target could have written a recording's answers. Start at auditor.py.

Nothing here runs a model: `specview.engine.audit` gets the scores.
"""
