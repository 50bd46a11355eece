"""Settings that never ran, replayed over recorded answers. Start at table.py.

answers.py collects the answers and settings.py the drafters to try. ngram.py and suffix.py guess as
vLLM does, and guesses.py turns guesses into rounds. lower_k.py estimates a recorded drafter at a
lower k. rows.py makes figures of both, and sample.py decides which rows compare.
"""
