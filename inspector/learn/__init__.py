"""The guided tour. Chapters draw slides as plain Rich text; the screen only turns the pages.

Start with `slide.py`, which says what a chapter is, and then `chapters/`.
"""
