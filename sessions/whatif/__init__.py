"""Settings that never ran, replayed over recorded answers. Start at table.py.

answers.py collects the answers, settings.py the drafters to try, and replay.py runs those over
them. ngram.py and suffix.py guess as vLLM does, through text_index.py, prompt_index.py and
suffix_corpus.py, and guesses.py turns guesses into rounds. lower_k.py estimates a recorded drafter
at a lower k.

rows.py makes figures of both, sample.py decides which rows compare, and speedups.py predicts their
speed. verdict.py and notes.py put the result into words, and rounds.py gives one answer to draw.
race.py ranks a race, and raced.py replays its recorded drafts.
"""
