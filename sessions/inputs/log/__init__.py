"""Reads the log of a vLLM, llama.cpp or SGLang server. Start at reader.py.

lines.py undoes wrapping and reordering. reader.py picks out the lines that matter, and
processes.py tells whose they are. server.py makes one launch's events from them, with the help of
readings.py (figures), speeds.py, startup.py (settings) and trouble.py (crashes). failures.py finds
the cause of a crash in the table of causes.py. hangs.py spots a server that hangs, and clues.py
keeps what may explain poor acceptance.
"""
