"""The structures that a formula can name."""

from mixsift.covariances.autoregressive import Autoregressive
from mixsift.covariances.base import Covariance
from mixsift.covariances.compound_symmetry import CompoundSymmetry
from mixsift.covariances.diagonal import Diagonal

COVARIANCES: dict[str, type[Covariance]] = {
    each.name: each for each in (Covariance, Diagonal, CompoundSymmetry, Autoregressive)
}
