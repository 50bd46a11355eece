"""This machine: its GPUs (gpus/), its programs (tools.py) and its models (hub.py, download.py)."""
