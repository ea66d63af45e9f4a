"""Plots, reports and saving for a ranking."""

from mixsift.selection.ranking import Ranking


class Presentation(Ranking):
    """Plots, reports and saving for a ranking."""
