"""Drafters that are fed the target's hidden states. Each method has a file of its own."""
