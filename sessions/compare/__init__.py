"""Compares recordings: side by side (`comparison`), or as a gate for CI (`gate`).

`sides` picks the segments, `evidence` pools them by setting, `pairing` matches the settings of two
files, and `like_requests` matches their requests. `changes` computes the differences that both
use, with `mix` for two captures of different traffic. `caveats` says what spoils a comparison.
"""
