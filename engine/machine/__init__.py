"""This machine: its GPUs, its programs and its model files."""
