"""Measured speed, and the one decision that rests on it.

Read in this order: `measurement` pools a setting's trials, `difference` compares two of them,
`results` lines up the rivals at each load, `decision` chooses, and `conclusion` puts it in words.
"""
