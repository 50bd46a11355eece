"""Settings that never ran, replayed over recorded answers."""
