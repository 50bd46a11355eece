"""`specview doctor`: what would keep vLLM from starting here, and the fix.

facts.py looks at the machine, and rules.py turns what it saw into problems.
"""
