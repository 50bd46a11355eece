"""The screen that shows a session, fed by an engine or by a recording.

`panels.py` lays it out, `base.py` fills it, and `live.py` and `replay.py` add their own keys.
"""
