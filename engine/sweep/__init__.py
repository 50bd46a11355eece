"""Measures settings against a no-drafter baseline, each in a clean launch.

Start with `Sweep` in runner.py. plan.py says what is asked for, state.py what is left to do, and
timing.py sends and times the requests, and waiter.py folds their events.
"""
