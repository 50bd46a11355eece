"""The drafting methods (methods.py), and the tiny drafters that come with specview (bundled/)."""
