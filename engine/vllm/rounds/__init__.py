"""Makes rounds of what vLLM reports: exact ones from the probe, or estimates from a stream.

Start with `tracker.py`. The probe's messages arrive by `channel.py`, `pairing.py` matches the
worker's drafts to the scheduler's steps, and the tracker hands each round to its request's
`transcript.py`. With no probe, `estimator.py` does that for the chunks of a stream.
`vocabulary.py` gives the text of a token id.
"""
