"""Information criteria, and the ranking that every kind of search shares. Smaller is better."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mixsift.errors import unknown


def _small_sample(k: Any, n: float) -> Any:
    spare = np.asarray(n - k - 1, float)
    return np.where(spare > 0, 2 * k + 2 * k * (k + 1) / np.maximum(spare, 1), np.inf)[()]


PENALTIES: dict[str, Callable[[Any, float], Any]] = {
    "aic": lambda k, n: 2.0 * k,
    "aicc": _small_sample,
    "bic": lambda k, n: k * np.log(n),
    "hqic": lambda k, n: 2 * k * np.log(np.log(max(n, np.e))),
}
"""What each criterion adds to -2 log-likelihood, for k parameters and n observations. None falls as k grows."""

_TIE = 4e-6


def criterion_named(name: str | None, own: tuple[str, ...] = ()) -> str:
    """The criterion that the user means, among a backend's `own` if it has any. The first is the default."""
    known = own or tuple(PENALTIES)
    if name is None:
        return known[0]
    if str(name).lower() not in known:
        raise unknown("criterion for this backend called", name, known)
    return name.lower()


def score(criterion: str, loglik: Any, n_params: Any, n: float) -> Any:
    return -2 * loglik + PENALTIES[criterion](n_params, n)


class Scored:
    """Gives every criterion to a fit that has `loglik`, `n_params` and `_sample_size`."""

    def _criterion(self: Any, name: str) -> float:
        return float(score(name, self.loglik, self.n_params, self._sample_size))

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
    too unless that is one of `PENALTIES`. Failed candidates come last, with no weight. Scores too
    close for the fitter to tell apart count as equal, and the shorter formula goes first.
    """
    arrays = {
        name: np.asarray(values, object if isinstance(values[0], str) else None) for name, values in columns.items()
    }
    scores = arrays.pop(criterion) if criterion in arrays else score(criterion, arrays["loglik"], arrays["n_params"], n)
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
