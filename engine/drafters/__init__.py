"""The drafting methods, and the tiny drafters that come with specview."""
