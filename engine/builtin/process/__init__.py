"""The child process that holds torch and the models: child.py calls it, and serve.py answers."""
