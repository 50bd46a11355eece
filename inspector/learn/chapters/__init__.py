"""The chapters, in order."""

from specview.inspector.learn.chapters.amd import AmdSweeps
from specview.inspector.learn.chapters.covers import NextSteps, Opening
from specview.inspector.learn.chapters.draft_length import DraftLength
from specview.inspector.learn.chapters.methods import Methods
from specview.inspector.learn.chapters.one_round import OneRound
from specview.inspector.learn.chapters.positions import Positions
from specview.inspector.learn.chapters.race import RecordedRace
from specview.inspector.learn.chapters.unchanged import Unchanged
from specview.inspector.learn.slide import Chapter

CHAPTERS: tuple[type[Chapter], ...] = (
    Opening,
    OneRound,
    Unchanged,
    Positions,
    DraftLength,
    RecordedRace,
    Methods,
    AmdSweeps,
    NextSteps,
)
