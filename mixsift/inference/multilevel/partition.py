"""How the variance of a model's linear predictor divides among its predictors and levels."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mixsift.families.base import Family
from mixsift.formulas.terms import Term
from mixsift.model.estimate import Estimate
from mixsift.model.matrix import ModelMatrix, fitted_matrix
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_NEGLIGIBLE = 1e-10


class Partition(NamedTuple):
    """The variances of one linear predictor, each averaged over the observations."""

    prefix: str
    """What goes before names: the logit, in a nominal model."""
    fixed: float
    groups: dict[str, float]
    """Of each grouping factor's intercepts and slopes."""
    between: dict[str, float]
    """The part of that which moves whole groups: the effects at each group's mean predictors."""
    rows: float
    """Of effects that have one observation in each group, and so are over-dispersion."""
    mean_count: float
    """The mean count over rows and groups, in a count model."""


def partitions(problem: Problem, model: Model, estimate: Estimate) -> list[Partition]:
    family, predictors = problem.family(model), fitted_matrix(problem, model)
    shares = family.frequencies / problem.sample_size
    eta = predictors.eta(estimate.coef)
    fixed = (eta - predictors.offset)[: len(family.logits)]
    fixed = (fixed - fixed[:, :1] - ((fixed - fixed[:, :1]) @ shares)[:, None]) ** 2 @ shares
    fixed *= problem.sample_size / (problem.sample_size - 1)
    whole, between = ({bar.group: np.zeros(len(eta)) for bar in model.formula.bars if not bar.part} for _ in range(2))
    for (block, z, codes), factor in zip(predictors.random, estimate.factors, strict=True):
        if block.part:
            continue
        totals = np.column_stack([np.bincount(codes, shares * each) for each in z.T])
        moments = (z.T * shares) @ z, (totals.T / np.bincount(codes, shares)) @ totals
        for logit, root in zip(block.logits, np.split(factor, len(block.logits)), strict=True):
            for target, moment in zip((whole, between), moments, strict=True):
                target[block.group][logit] += np.trace(root.T @ moment @ root)
    nested = [group for group in whole if not _is_row_level(problem, family, group)]
    mean_count = _mean_count(predictors, estimate, shares) if family.latent_variance_needs_mean else np.nan
    return [
        Partition(
            f"{logit}:" * bool(logit),
            float(fixed[k]),
            {":".join(group): float(whole[group][k]) for group in nested},
            {":".join(group): float(between[group][k]) for group in nested},
            float(sum(whole[group][k] for group in whole if group not in nested)),
            float(mean_count),
        )
        for k, logit in enumerate(family.logits)
    ]


def _mean_count(predictors: ModelMatrix, estimate: Estimate, shares: np.ndarray) -> float:
    """The mean of e^(η + v/2), where v is the variance of the random intercepts, as in R's performance package.

    An intercept far outside the data, such as at year 0, has a meaningless variance, so v is taken
    no further from a slope's values than their range.
    """
    variance = 0.0
    for (block, z, _), factor in zip(predictors.random, estimate.factors, strict=True):
        low, high = z.min(axis=0), z.max(axis=0)
        variance += ((np.clip(0, 2 * low - high, 2 * high - low) @ factor) ** 2).sum() * (not block.part)
    return float(np.exp(predictors.eta(estimate.coef)[0] + variance / 2) @ shares)


def _is_row_level(problem: Problem, family: Family, group: Term) -> bool:
    return family.discrete and len(problem.design.variables.group(group).levels) == problem.sample_size


def latent_variance(problem: Problem, model: Model, estimate: Estimate, mean_count: float) -> float:
    """The variance of one observation or trial about η, on the link scale; for counts, at `mean_count`."""
    family, eta = problem.family(model), fitted_matrix(problem, model).eta(estimate.coef)
    if family.latent_variance_needs_mean:
        eta[0] = np.log(mean_count)
    return family.latent_variance(eta, estimate.extra)


def explained(problem: Problem, empty: tuple[Model, Estimate], fitted: tuple[Model, Estimate]) -> pd.DataFrame:
    """The fall in each level's variance from the `empty` model to the `fitted` one.

    Raudenbush and Bryk compare the level's own variance. Snijders and Bosker compare the error in
    predicting one observation, or the mean of one group.
    """
    family, rows = problem.families[fitted[0].family], {}
    counts = family.observations
    cells = {":".join(group): problem.design.variables.group(group).codes for group in fitted[0].formula.groups}
    for pair in zip(partitions(problem, *empty), partitions(problem, *fitted), strict=True):
        before, after = pair
        residuals = np.array([latent_variance(problem, *each, before.mean_count) for each in (empty, fitted)])
        totals = residuals + [each.rows + sum(each.groups.values()) for each in pair]
        # A link fixes the residual variance, so predictors stretch the latent scale. This undoes that.
        scales = np.array([1.0, totals[0] / (totals[1] + after.fixed) if family.mean_link.variance else 1.0])
        residuals, of_rows = scales * residuals, scales * [each.rows for each in pair]
        between = {name: scales * [each.between[name] for each in pair] for name in before.between}
        levels = [("residual", residuals + of_rows, scales * totals)]
        for name, own in between.items():
            error = residuals * np.mean(1 / np.bincount(cells[name], counts))
            error += of_rows * _shared(cells[name], np.arange(len(counts)), counts)
            error += sum(each * _shared(cells[name], cells[other], counts) for other, each in between.items())
            levels.append((name, own, error))
        for name, own, error in levels:
            rows[after.prefix + name] = [*own, _fall(own, totals[0]), _fall(error, totals[0])]
    columns = ["empty", "model", "raudenbush_bryk", "snijders_bosker"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("level")


def _shared(codes: np.ndarray, other: np.ndarray, counts: np.ndarray) -> float:
    """The share of another factor's variance that is left in the mean of a group, averaged over groups."""
    width = other.max() + 1
    pairs, cell = np.unique(codes.astype(np.int64) * width + other, return_inverse=True)
    return float(np.mean(np.bincount(pairs // width, np.bincount(cell, counts) ** 2) / np.bincount(codes, counts) ** 2))


def _fall(variances: np.ndarray, total: float) -> float:
    return float(1 - variances[1] / variances[0]) if variances[0] > _NEGLIGIBLE * total else np.nan
