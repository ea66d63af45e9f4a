"""Plots, reports and saving for a fit."""

from mixsift.inference.estimates import Estimates


class Presentation(Estimates):
    """Plots, reports and saving for a fit."""
