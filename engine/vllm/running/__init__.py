"""A running vLLM, and specview's requests on it. All of it runs on one event loop.

Start with `server.py`. A `Server` has a lifecycle and an observer:

    launched.py           specview starts and stops it (process.py, log.py, launcher.py, guard.py)
    found.py              somebody else started it
    probe_observer.py     exact rounds, from the probe inside vLLM
    counter_observer.py   acceptance totals, from /metrics

`answers.py` sends the queued prompts to a server, and `generation.py` follows one of them.
"""
