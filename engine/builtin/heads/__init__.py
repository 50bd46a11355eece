"""Drafters that are fed the target's hidden states. Start at head.py; each method has a file."""
