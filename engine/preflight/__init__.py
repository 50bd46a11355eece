"""What the config files of a target and a drafter say, before minutes of loading.

config.py reads a config.json, and inference.py takes the method and k from it. pairing.py checks
that the two models fit, and local.py finds the cached ones that do.
"""
