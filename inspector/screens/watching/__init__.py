"""The screen that shows a session, fed by an engine or by a recording.

Each class extends the one before: `panels.py` lays the screen out, `contents.py` fills it, and
`base.py` adds the keys that only look. `live.py` and `replay.py` then add their own keys.
"""
