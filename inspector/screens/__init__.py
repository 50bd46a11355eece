"""The app's screens, which wire widgets to a session and keys to commands.

Start with `app.py`, the shell around every screen, and then `watching/`, the main screen.
"""
