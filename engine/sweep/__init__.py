"""Measures settings against a no-drafter baseline, each in a clean launch.

Start with `Sweep` in runner.py. plan.py says what is asked for, passes.py what the recording has,
and state.py what is left to do, with fast.py, relaunch.py and schedule.py to choose further
launches. timing.py sends and times the requests, and waiter.py folds their events.
"""
