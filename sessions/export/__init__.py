"""Writes a recording as a page, a picture, a table or a summary.

Start at `formats/`, which has a module for each. `source` reads the file and withholds private
text, `contents` chooses what is shown, and `output` saves the result.
"""
