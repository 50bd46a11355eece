"""Events, settings, and the Session that folds events into state. Start at session.py."""
