"""What every live source shares: its feed of events, its request queue and its steering.

Start with source.py, the interface that each engine implements, and then feed.py.
requests.py queues prompts, and event_loop.py answers them where the engine is a server.
"""
