"""Writes a recording as a page, a picture, a table or a summary. Each is in `formats/`."""
