"""`specview attach`: watches servers that already run.

Start with `source.py`. Each `poller.py` poller reads counters and hands them to `fleet.py`, which
keeps a `ledger.py` for each replica. `identity.py` detects load balancers. `prompts.py` sends typed
prompts, and `recount.py` corrects their rounds. `probed.py` attaches through the probe instead.
"""
