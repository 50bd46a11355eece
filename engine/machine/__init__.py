"""This machine: its GPUs (gpus/), its programs (tools.py) and its model files (hub.py)."""
