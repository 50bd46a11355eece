"""The dialogs that pick a drafter and a model."""
