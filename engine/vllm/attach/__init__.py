"""Watching servers that already run: their counters, and answers through their API."""
