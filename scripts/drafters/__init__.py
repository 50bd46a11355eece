"""Trains the bundled drafters: `make drafters`. Start at __main__.py.

answers.py has the target write training data, networks.py defines the drafters, start.py gives them
starting weights, distil.py trains them, and pack.py writes them into the package.
"""
