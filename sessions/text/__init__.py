"""Reads text from files, and writes it safely for people and for shells."""
