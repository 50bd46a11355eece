"""How well a drafter guesses: intervals, figures, splits, rejections and fleets."""
