"""Confidence intervals for every parameter: Wald, profile likelihood and parametric bootstrap."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift.arguments import tail_of, whole_number
from mixsift.backends.protocol import Estimate
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.families.base import CompiledFamily
from mixsift.inference.bootstrap import replicates
from mixsift.inference.parameters import Parameter, parameters
from mixsift.inference.peak import Peak
from mixsift.inference.profile import Profile
from mixsift.inference.simulation import Simulation
from mixsift.inference.wald import t_tests

_METHODS = ("wald", "profile", "bootstrap")
_MOST_REPLICATES = 1_000_000
_LOST_SHARE = 0.05


class Intervals(Simulation):
    """Confidence intervals."""

    def confint(
        self,
        level: float = 0.95,
        *,
        method: str = "wald",
        terms: str | Sequence[str] | None = None,
        df: str = "auto",
        n: int = 1000,
        seed: Any = 0,
    ) -> pd.DataFrame:
        """The `lower` and `upper` limits of each coefficient, threshold, sigma or dispersion, SD and correlation.

        Args:
            level: The confidence level.
            method: `wald`; `profile`, which uses the ML likelihood; or `bootstrap`, the percentiles of a
                parametric bootstrap. The last two are the better ones for SDs and correlations.
            terms: The rows wanted, such as `["Days", "sd(Subject|Days)"]`; by default all.
            df: The rule for Wald intervals of coefficients, as in `tidy`.
            n: The number of bootstrap replicates. `attrs["replicates"]` counts those that could be fitted.
            seed: For the bootstrap: a number or a NumPy generator.
        """
        if method not in _METHODS:
            raise unknown("method for intervals called", method, _METHODS)
        tail, chosen, attrs = tail_of(level), self._chosen(terms), {}
        if method == "wald":
            limits = self._tested._wald_limits(chosen, level, df)
        elif method == "profile":
            limits = self._profile_limits(chosen, tail)
        else:
            limits, attrs["replicates"] = self._tested._bootstrap_limits(chosen, tail, n, seed)
        table = pd.DataFrame(limits, pd.Index([each.name for each in chosen], name="term"), ["lower", "upper"])
        table.attrs = attrs
        return table

    def _chosen(self, terms: str | Sequence[str] | None) -> list[Parameter]:
        every = parameters(self)
        if terms is None:
            return every
        known, wanted = [each.name for each in every], [terms] if isinstance(terms, str) else list(terms)
        if not wanted:
            raise MixsiftError("terms= must name at least one parameter.")
        for name in wanted:
            if name not in known:
                raise unknown("parameter", name, known)
        return [each for name in wanted for each in every if each.name == name]

    def _wald_limits(self, chosen: list[Parameter], level: float, df: str) -> np.ndarray:
        linear = self.tidy(level, df=df, thresholds=True)[["lower", "upper"]].to_numpy()
        neighbours = Peak(self).neighbours() if any(each.kind != "linear" for each in chosen) else []
        return np.array(
            [
                linear[each.place[0]] if each.kind == "linear" else self._transformed_limits(each, neighbours, level)
                for each in chosen
            ]
        )

    def _transformed_limits(
        self, parameter: Parameter, neighbours: list[tuple[Estimate, Estimate, float]], level: float
    ) -> np.ndarray:
        """Normal limits on an unbounded scale: the log, or Fisher's z. A parameter at its boundary has none."""
        family = self.likelihood
        is_dispersion = parameter.kind == "extra" and isinstance(family, CompiledFamily)

        def unbounded(estimate: Estimate) -> float:
            value = parameter.value(estimate)
            if parameter.kind == "cor":
                return float(np.arctanh(value)) if abs(value) < 1 - 1e-9 else np.nan
            value = family.to_phi(np.array([value]))[0] if is_dispersion else value  # type: ignore[attr-defined]
            return float(np.log(value)) if value > 0 else np.nan

        se = np.linalg.norm([(unbounded(above) - unbounded(below)) / apart for below, above, apart in neighbours])
        test = t_tests(np.array([unbounded(self.estimate)]), np.array([se]), np.array([np.inf]), level)
        ends = test[["lower", "upper"]].to_numpy()[0]
        if parameter.kind == "cor":
            return np.asarray(np.tanh(ends))
        with np.errstate(over="ignore"):
            return np.sort(family.to_extra(np.exp(ends)) if is_dispersion else np.exp(ends))  # type: ignore[attr-defined]

    def _profile_limits(self, chosen: list[Parameter], tail: float) -> np.ndarray:
        profile = Profile(self.refit(reml=False) if self.reml else self, tail)
        limits = np.array([profile.interval(each) for each in chosen])
        lost = [each.name for each, ends in zip(chosen, limits, strict=True) if np.isnan(ends).any()]
        if lost:
            warnings.warn(f"The profile of {listing(lost)} did not converge, so a limit is NaN.", stacklevel=3)
        return limits

    def _bootstrap_limits(self, chosen: list[Parameter], tail: float, n: int, seed: Any) -> tuple[np.ndarray, int]:
        n = whole_number("At this level n", n, int(np.ceil(1 / tail - 1e-9)), _MOST_REPLICATES)
        if self.estimate.separated:
            raise MixsiftError(f"A bootstrap needs finite estimates to draw from ({self.note}). Use method='profile'.")
        found = replicates(self, n, np.random.default_rng(seed))
        draws = pd.DataFrame([[each.value(estimate) for each in chosen] for estimate in found])
        if len(draws) < n / 2:
            raise MixsiftError(f"Only {len(draws):,} of {n:,} replicates could be fitted. Use method='profile'.")
        if len(draws) < (1 - _LOST_SHARE) * n:
            warnings.warn(f"Only {len(draws):,} of {n:,} replicates could be fitted.", stacklevel=3)
        limits = [draws.quantile(tail, interpolation="lower"), draws.quantile(1 - tail, interpolation="higher")]
        return np.transpose(limits), len(draws)
