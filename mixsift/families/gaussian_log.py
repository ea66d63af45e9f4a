"""`gaussian(log)`: a mean that is an exponential, with normal errors around it."""

import numpy as np

from mixsift.families import jets
from mixsift.families.base import Constraints, Normal
from mixsift.families.gaussian import Gaussian
from mixsift.families.jets import Jet
from mixsift.families.response import Response


class GaussianLog(Gaussian):
    """y ~ N(e^η, σ² / precision). The response may be negative, though its mean may not."""

    is_redescending = True
    reml_by_default = False

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        if not (self.y > 0).any():
            response.require(self.y > 0, self.name, "above zero in some rows", "Use the identity link.")

    @property
    def name(self) -> str:
        return f"{self.kind}({self.link})"

    @property
    def unit(self) -> float:  # type: ignore[override]
        return 1.0

    @property
    def normal(self) -> Normal | None:
        return None

    @property
    def laplace_is_exact(self) -> bool:
        return False

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        return super().dispersed_loss(response, jets.exp(jets.clip(eta, 150)), square, others)

    def first_guess(self) -> tuple[np.ndarray, float]:
        positive = np.maximum(self.y, 0)
        return np.log((positive + positive.mean()) / 2), float(self.y.std() * np.sqrt(self.packed[1].mean()))

    def prior_scales(self, offset: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        return super(Gaussian, self).prior_scales(offset)

    def constraints(self) -> Constraints:
        return self.falling_at(self.y <= 0)

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(eta[:1]))

    @property
    def latent_variance_needs_mean(self) -> bool:
        return True

    def latent_variance(self, eta: np.ndarray, extra: np.ndarray) -> float:
        return super(Gaussian, self).latent_variance(eta, extra)

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return super().sample(np.concatenate([self.mean(eta, extra), eta[1:]]), extra, rng)

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return super().tails(np.concatenate([self.mean(eta, extra), eta[1:]]), extra)
