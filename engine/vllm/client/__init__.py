"""The one client for a server's HTTP API, whether specview started the server or not.

Start with `Client` in api.py. address.py reads URLs, and completions.py describes the bodies.
"""
