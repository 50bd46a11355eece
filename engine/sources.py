"""Picks and builds the source for a run."""

from specview.engine.backends import create_source

__all__ = ["create_source"]
