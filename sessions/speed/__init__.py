"""Measured speed, and the one decision that rests on it.

Read in this order:

1. `measurement` is one setting's timed trials. `pooling` makes them from recordings, `fairness`
   checks them against their rivals, and `unfit` lists what can be wrong with one.
2. `difference` compares two measurements, and gives the interval.
3. `results` lines up the rivals at each load, as a contest.
4. `decision` chooses among them, and `against_current` holds them against what runs today.
5. `outcome` gathers a whole sweep, and `conclusion` and `cautions` put it in words.
"""
