"""Measured speed: the evidence for each setting, their differences, and the decision."""
