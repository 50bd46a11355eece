"""Trains the bundled drafters: `make drafters`. Start at __main__.py.

prompts.py makes up prompts, answers.py has the target answer them, and batches.py serves those
answers. networks.py defines the drafters from the parts in layers.py, and start.py gives them
starting weights. distil.py trains them with the optimiser in soap.py, and pack.py writes them into
the package.
"""
