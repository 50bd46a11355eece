"""Reads text from files, and writes it safely for people and for shells.

files.py and json_values.py read. figures.py formats numbers and lists, escapes.py makes untrusted
text safe for a terminal, and shell.py quotes commands.
"""
