"""Everything that runs a model: vLLM, the built-in engine, or a server that we attach to.

Start with conductor.py, which drives one live run, and backends.py, which lists the engines.
"""
