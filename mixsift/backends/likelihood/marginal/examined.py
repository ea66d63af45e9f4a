"""One estimate as the `Marginal` that inference is handed."""

from mixsift.backends.likelihood.marginal import conditional, small_samples
from mixsift.backends.likelihood.marginal.point import Point


class Examined(Point):
    kenward_roger = small_samples.kenward_roger
    weighted_rows = small_samples.weighted_rows
    left_out = conditional.left_out
