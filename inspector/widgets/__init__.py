"""The parts that screens are made of. A widget draws what it is given, and holds no run state.

Start with `drawn.py`, the base of most of them, and `frame.py`, which every screen uses.
"""
