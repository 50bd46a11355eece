"""Compares recordings: side by side (`comparison`), or as a gate for CI (`gate`).

`sides` picks the segments, `evidence` pools them by setting, `pairing` matches the settings of two
files, and `changes` computes the differences that both use.
"""
