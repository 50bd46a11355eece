"""Runs inside vLLM, and holds all that specview knows of vLLM's insides.

This folder is copied onto vLLM's PYTHONPATH as `specview_probe`, where vLLM finds it as a plugin.
So its imports are relative, and otherwise only the standard library, vLLM, and torch and msgspec,
which vLLM itself needs.

The scheduler says which rounds count and what they emitted. The worker adds what only it sees: the
draft's token ids and the target's probabilities. The two may live in different processes.

Start with plugin.py, which installs the two hooks. messages.py is all that they send.
"""
