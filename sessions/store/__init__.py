"""The recording format: writing, reading and playing. Start at writer.py and reader.py.

player.py seeks through a recording with the help of checkpoints.py. sharing.py stores a common
prompt prefix once, and redact.py takes out text and secrets.
"""
