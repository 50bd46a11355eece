"""GPU names, memory and load, through the vendors' own libraries and tools.

gpu.py describes one GPU, and readers.py finds them.
"""
