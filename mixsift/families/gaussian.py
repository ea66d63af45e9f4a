"""The gaussian family. Its mixed model is solved exactly, so it needs no row kernel."""

import numpy as np

from mixsift.families.base import Family, Response, require_variation


class Gaussian(Family):
    """y ~ N(η, σ² / precision)."""

    kind = "gaussian"
    links = ("identity",)
    measure = "density"
    extra_names = ("sigma",)

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        self.y = response.numbers(self.kind)
        require_variation(response.name, self.y)
        self.frequencies = np.ones(len(self.y))
        self.precisions = self.frequencies if response.weights is None else response.weights

    def log_density(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        precision = self.precisions / extra[0] ** 2
        return np.asarray(0.5 * (np.log(precision / (2 * np.pi)) - precision * (self.y - eta[0]) ** 2))

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return eta

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(extra[0] ** 2 / self.precisions)[None]

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(eta[0], np.sqrt(self.variance(eta, extra)[0]))

    def quantile_residuals(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.asarray((self.y - eta[0]) / np.sqrt(self.variance(eta, extra)[0]))
