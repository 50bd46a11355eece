"""The recording format: writing, reading and playing."""
