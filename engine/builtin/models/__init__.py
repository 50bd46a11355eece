"""Runs a loaded model over a cache that can roll back.

reader.py is the interface. general.py runs any model, and llama.py runs Llamas faster on a CPU.
"""
