"""How well a drafter guesses. Start at figures.py, which derives what every interface shows.

intervals.py has the 95% intervals. breakdown.py and rejections.py show where a drafter fails, and
fleet.py compares replicas. configuration.py names what a segment ran with, and catalogue/ holds
AMD's published figures.
"""
