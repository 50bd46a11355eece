"""Finds, checks, downloads and loads models.

checkpoint.py reads a model's config, and loading.py its weights. head_checkpoint.py does both for
a drafter head.
"""
