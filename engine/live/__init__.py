"""What every live source shares: its feed of events, its request queue and its steering.

Start with source.py, the interface that each engine implements, and then feed.py.
"""
