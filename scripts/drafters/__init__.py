"""Trains the bundled drafters: `make drafters`."""
