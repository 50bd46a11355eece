"""Waits are counted in ticks, not by the clock, so they do not run out while specview is paused."""

TICK_SECONDS = 0.25
TICKS_PER_SECOND = 4
