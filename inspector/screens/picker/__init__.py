"""The dialogs that pick a drafter and a model. Both are built on `modal.py`."""
