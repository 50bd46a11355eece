"""A sweep without the app: its plan, its progress and its JSON."""
