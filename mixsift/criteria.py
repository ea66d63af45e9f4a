"""Information criteria, and the ranking that every kind of search shares. Smaller is better."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.errors import unknown


def _small_sample(k: Any, n: float) -> Any:
    spare = np.asarray(n - k - 1, float)
    return np.where(spare > 0, 2 * k + 2 * k * (k + 1) / np.maximum(spare, 1), np.inf)[()]


class Criterion(NamedTuple):
    """A way to rank candidates."""

    title: str
    added: Callable[[Any, float], Any] | None = None
    """What it adds to -2 log-likelihood for k parameters and n observations; None if a backend gives the score."""

    @property
    def has_bound(self) -> bool:
        """No penalty falls as k grows, so a fuller model's deviance with a smaller one's penalty is a bound."""
        return self.added is not None

    def penalty(self, n_params: Any, n: float) -> Any:
        assert self.added
        return self.added(n_params, n)

    def score(self, loglik: Any, n_params: Any, n: float) -> Any:
        return -2 * loglik + self.penalty(n_params, n)


CRITERIA = {
    "aic": Criterion("Akaike's information criterion (AIC)", lambda k, n: 2.0 * k),
    "aicc": Criterion("Akaike's information criterion corrected for small samples (AICc)", _small_sample),
    "bic": Criterion("the Bayesian information criterion (BIC)", lambda k, n: k * np.log(n)),
    "hqic": Criterion(
        "the Hannan-Quinn information criterion (HQIC)", lambda k, n: 2 * k * np.log(np.log(max(n, np.e)))
    ),
    "cv": Criterion("their cross-validated log score, on the deviance scale"),
    "loo": Criterion("leave-one-out cross-validation (LOO), on the deviance scale"),
    "waic": Criterion("the widely applicable information criterion (WAIC), on the deviance scale"),
}
PENALISED = tuple(name for name, each in CRITERIA.items() if each.has_bound)
_TIE = 4e-6


def criterion_named(name: str | None, own: tuple[str, ...] = ()) -> str:
    """The criterion that the user means, among a backend's `own` if it has any. The first is the default."""
    known = own or PENALISED
    if name is None:
        return known[0]
    if str(name).lower() not in known:
        raise unknown("criterion for this backend called", name, known)
    return name.lower()


def criterion_of(name: str) -> Criterion:
    return CRITERIA.get(name) or Criterion(name)


class Scored:
    """Gives every criterion to a fit that has `loglik`, `n_params` and `_sample_size`."""

    def _criterion(self: Any, name: str) -> float:
        return float(CRITERIA[name].score(self.loglik, self.n_params, self._sample_size))

    @property
    def aic(self) -> float:
        return self._criterion("aic")

    @property
    def aicc(self) -> float:
        return self._criterion("aicc")

    @property
    def bic(self) -> float:
        return self._criterion("bic")

    @property
    def hqic(self) -> float:
        return self._criterion("hqic")


def ranked(columns: dict[str, Any], criterion: str, n: float) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of a search, best first, and the candidate in each of its rows.

    `columns` has `formula`, `n_params`, `loglik` and `status`, and any others. It has the criterion
    too unless that is one of `PENALISED`. Failed candidates come last, with no weight. Scores too
    close for the fitter to tell apart count as equal, and the shorter formula goes first.
    """
    arrays = {
        name: np.asarray(values, object if isinstance(values[0], str) else None) for name, values in columns.items()
    }
    scores = (
        arrays.pop(criterion)
        if criterion in arrays
        else CRITERIA[criterion].score(arrays["loglik"], arrays["n_params"], n)
    )
    scores = np.where(arrays["status"] == "failed", np.nan, scores).astype(float)
    order = np.argsort(scores, kind="stable")
    scores = scores[order]
    with np.errstate(invalid="ignore"):
        tied = np.diff(scores) < _TIE
        edges = np.flatnonzero(np.diff(tied, prepend=False, append=False))
        for first, last in edges.reshape(-1, 2):
            run = slice(first, last + 1)
            order[run] = sorted(order[run], key=lambda at: (len(arrays["formula"][at]), arrays["formula"][at], at))
            scores[run] = scores[first]
        delta = scores - scores[0]
    support = np.nan_to_num(np.exp(-0.5 * delta))
    table = {name: values[order] for name, values in arrays.items()}
    leading = {name: table.pop(name) for name in list(table)[: list(table).index("loglik") + 1]}
    middle = {criterion: scores, "delta": delta, "weight": support / (support.sum() or 1)}
    return pd.DataFrame(leading | middle | table), order
