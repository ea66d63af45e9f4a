"""What a fit says about its groups."""

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError, unknown
from mixsift.families.binomial import Binomial
from mixsift.formulas.terms import INTERCEPT, Bar
from mixsift.inference.partition import Partition, explained, latent_variance, partitions
from mixsift.inference.predictors import fitted_predictors
from mixsift.inference.simulation import Simulation


class Multilevel(Simulation):
    """Group effects, and how the variance divides among the levels. docs/multilevel.md has the definitions."""

    def ranef(self, group: str | None = None) -> pd.DataFrame:
        """The empirical Bayes effects of all grouping factors, or of one: a row for each group and effect.

        `estimate` is the conditional mode, `sd` its conditional SD, and `reliability` is
        1 - (conditional variance) / (variance of the effect among groups).
        """
        self._require_groups("ranef")
        blocks, variables, tables = self.problem.blocks(self.model), self.problem.design.variables, []
        names = [":".join(block.group) for block in blocks]
        if group is not None and group not in names:
            raise unknown("grouping factor", group, dict.fromkeys(names))
        for name, block, factor, (effects, covariances) in zip(
            names, blocks, self.estimate.factors, self._conditional, strict=True
        ):
            if group in (None, name):
                within, among = np.einsum("gee->ge", covariances).clip(0), (factor**2).sum(axis=1)
                remaining = np.divide(within, among, out=np.ones_like(within), where=among > 0)
                levels = variables.group(block.group).levels
                columns = {
                    "group": name,
                    "level": levels * block.size,
                    "term": np.repeat(self.problem.effect_names(self.model, block), len(levels)),
                    "estimate": effects.T.ravel(),
                    "sd": np.sqrt(within).T.ravel(),
                    "reliability": (1 - remaining).clip(0).T.ravel(),
                }
                tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def icc(self) -> pd.DataFrame:
        """Each grouping factor's share of the variance, on the link scale, and their `total` if there are several.

        `icc` is the share of what the predictors leave, and `unadjusted` the share of all. For a
        binomial response with trials these are about a row's proportion, and `per_trial` about one trial.
        """
        self._require_groups("icc")
        rows, family = {}, self.likelihood
        for prefix, part, residual in self._variances():
            among = sum(part.groups.values(), 0.0)
            shares = list(part.groups.items()) + [("total", among)] * (len(part.groups) != 1)
            for name, variance in shares:
                row = {"variance": variance, "residual": residual, "icc": variance / (among + residual)}
                row["unadjusted"] = variance / (part.fixed + among + residual)
                if isinstance(family, Binomial) and family.trials.max() > 1:
                    row["per_trial"] = variance / (among + part.rows + latent_variance(family))
                rows[prefix + name] = row
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("group")

    def r2(self) -> pd.Series:
        """Nakagawa's `marginal` and `conditional` R², or for a single-level model `cox_snell` and `nagelkerke`.

        A single-level gaussian model has `r2`, `adjusted` and `cox_snell`.
        """
        if not self.model.formula.bars:
            return pd.Series(self._single_level_r2(), name="r2")
        found: dict[str, float] = {}
        for prefix, part, residual in self._variances():
            among = sum(part.groups.values(), 0.0)
            total = part.fixed + among + residual
            found |= {f"{prefix}marginal": part.fixed / total, f"{prefix}conditional": (part.fixed + among) / total}
        return pd.Series(found, name="r2")

    def variance_explained(self) -> pd.DataFrame:
        """How much of each level's variance in the empty model the predictors explain, by two definitions."""
        self._require_groups("variance_explained")
        bars = tuple(Bar((INTERCEPT,), group) for group in self.model.formula.groups)
        empty = self._related(self.model.formula._replace(fixed=(INTERCEPT,), bars=bars))
        return explained(self.problem, empty, (self.model, self.estimate))

    def _require_groups(self, method: str) -> None:
        if not self.model.formula.bars:
            raise MixsiftError(f"{method}() needs a random term, and {self.formula} has none.")

    def _variances(self) -> list[tuple[str, Partition, float]]:
        """For each linear predictor: the prefix of its names, its variances, and that of a row about them."""
        family, mean_count = self.likelihood, None
        if family.link == "log":
            model, estimate = self._related(self.model.formula._replace(fixed=(INTERCEPT,)))
            mean_count = partitions(self.problem, model, estimate)[0].mean_count
        residual = latent_variance(family, self.estimate.extra, mean_count)
        if isinstance(family, Binomial):
            residual /= float(np.average(family.trials, weights=family.frequencies))
        return [
            (each.prefix, each, residual + each.rows) for each in partitions(self.problem, self.model, self.estimate)
        ]

    def _single_level_r2(self) -> dict[str, float]:
        family, formula, n = self.likelihood, self.model.formula, self.problem.sample_size
        predictors = fitted_predictors(self.problem, self.model)
        if self.sigma is not None:
            weights = 1 / family.variance(predictors.offset[None], self.estimate.extra)[0]
            y = family.y - predictors.offset
            total = weights @ (y - np.average(y, weights=weights) * formula.has_intercept) ** 2
            left = float(weights @ (family.y - predictors.eta(self.estimate.coef)[0]) ** 2 / total)
            freedom = (n - formula.has_intercept) / (n - len(self.estimate.coef))
            return {"r2": 1 - left, "adjusted": 1 - left * freedom, "cox_snell": 1 - left}
        empty = self._related(formula._replace(fixed=(INTERCEPT,)))[1].loglik
        gain = self.loglik - empty
        if isinstance(family, Binomial):
            n, empty = float(family.packed.sum()), empty - float(family.constants().sum())
        cox_snell = float(-np.expm1(-2 * gain / n))
        return {"cox_snell": cox_snell, "nagelkerke": cox_snell / float(-np.expm1(2 * empty / n))}
