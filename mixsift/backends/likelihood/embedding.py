"""Carries the optimum of a nested model into a larger one, as a start that cannot be worse."""

import dataclasses

import numpy as np

from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.backends.likelihood.surface import Surface
from mixsift.backends.problem import Model
from mixsift.backends.protocol import Estimate


def embedded(estimate: Estimate, nested: Model, surface: Surface) -> Estimate:
    """A nested model's estimate as a point of the surface's model: what it lacks is zero, or nearly so."""
    problem, model = surface.problem, surface.model
    family, design = problem.families[model.family], problem.design
    logits = len(family.logits)
    ones = design.coder.columns(((),) * (not family.has_intercept))
    fitted = design.matrix(problem.columns(nested)) @ estimate.coef.reshape(logits, -1).T
    matrix = design.matrix(ones + problem.columns(model))
    lengths = np.linalg.norm(matrix, axis=0)
    coef = np.linalg.lstsq(matrix / lengths, fitted, rcond=None)[0].T / lengths
    extra = estimate.extra - (coef[0, 0] if ones else 0)
    if len(extra) < len(family.extra_names):
        assert isinstance(surface, RowSurface)
        extra = surface.family.to_extra(np.zeros(1))
    unused = list(zip(problem.blocks(nested), estimate.factors, strict=True))
    factors = []
    for block in problem.blocks(model):
        z, covariance = design.matrix(block.columns), np.zeros((len(block.logits), len(block.columns)) * 2)
        for inner, factor in list(unused):
            shares = np.linalg.lstsq(z, design.matrix(inner.columns), rcond=None)[0]
            if (
                set(inner.group) == set(block.group)
                and inner.logits == block.logits
                and np.allclose(z @ shares, design.matrix(inner.columns))
            ):
                root = np.kron(np.eye(len(block.logits)), shares) @ factor
                covariance += (root @ root.T).reshape(covariance.shape)
                unused = [each for each in unused if each[1] is not factor]
        variances, axes = np.linalg.eigh(covariance.reshape(block.size, block.size))
        factors.append(axes * np.sqrt(np.maximum(variances, 0)))
    return dataclasses.replace(estimate, coef=coef[:, len(ones) :].ravel(), extra=extra, factors=tuple(factors))
