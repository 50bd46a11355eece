"""Results and progress as text, for a terminal or a pipe. Start at streams.py."""
