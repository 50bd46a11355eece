"""Events, settings, and the Session that folds events into state. Start at session.py.

A session holds requests (request.py) and segments (segment.py), whose rounds add up to tallies
(tally.py). The segments of one setting are read together through traffic.py. history.py, spool.py
and starts.py keep a long run's memory flat. conversations.py links a chat's turns.
"""
