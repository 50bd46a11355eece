"""What the config files of a target and a drafter say, before minutes of loading.

config.py reads a config.json and infers the method and k. pairing.py checks that the two fit.
"""
