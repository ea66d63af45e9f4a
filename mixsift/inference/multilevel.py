"""What a fit says about its groups."""

from mixsift.inference.estimates import Estimates


class Multilevel(Estimates):
    """What a fit says about its groups."""
