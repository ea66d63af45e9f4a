"""Whether one model is a special case of another, decided from their columns and groups."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixsift.data.grouping import lies_within
from mixsift.model.predictor import Block, Model
from mixsift.model.problem import Problem


class Posed(NamedTuple):
    """A model with the problem that gives it its rows. Two problems must have the same rows to be compared."""

    problem: Problem
    model: Model


def why_not_nested(inner: Posed, outer: Posed) -> str:
    """The reason that `inner` is not a special case of `outer`, or nothing if it is one."""
    small, large = inner.problem.family(inner.model), outer.problem.family(outer.model)
    if small.name not in (large.name, large.limit, large.special_case):
        return f"{small.name} is not a special case of {large.name}"
    if not has_same_hurdle(inner.model, outer.model):
        return "only one of them has hurdle()"
    hosts = {each.name: each for each in outer.problem.predictors(outer.model)}
    for own in inner.problem.predictors(inner.model):
        if own.name not in hosts:
            return f"it has {own.name}(), which the other lacks"
        one, other = inner.problem.design, outer.problem.design
        shift = one.offset(own.offsets) - other.offset(hosts[own.name].offsets)
        columns = np.column_stack([one.matrix(one.columns(own.terms)), shift])
        if not spans(other.matrix(other.columns(hosts[own.name].terms)), columns):
            return "it has fixed effects or offsets that the other lacks"
    if not has_nested_residuals(inner, outer):
        return "its repeated() or se() is not a special case of the other's"
    return "" if has_nested_effects(inner, outer) else "it has random effects or correlations that the other lacks"


def has_nested_residuals(inner: Posed, outer: Posed) -> bool:
    own, host = inner.model.formula.repeated, outer.model.formula.repeated
    if not (own and host):
        return not own and bool(inner.model.formula.known) <= bool(outer.model.formula.known)
    one, other = inner.problem.visits, outer.problem.visits
    alike = one is other or (
        np.array_equal(one.codes, other.codes) and np.array_equal(one.subjects.codes, other.subjects.codes)
    )
    return alike and other.structure(host.structure).contains(one.structure(own.structure))


def has_same_hurdle(first: Model, second: Model) -> bool:
    """No value of a hurdle's parameters gives the model without it."""
    return first.formula.has("hurdle") == second.formula.has("hurdle")


def has_nested_effects(inner: Posed, outer: Posed) -> bool:
    """Whether the random effects of `outer` can take every covariance that those of `inner` can, residuals too."""
    if not has_nested_residuals(inner, outer):
        return False
    blocks, hosts = inner.problem.blocks(inner.model), outer.problem.blocks(outer.model)
    free = [_effects(host) for host in hosts if host.covariance.is_free] if inner.problem is outer.problem else []
    if all(any(_effects(block) <= each for each in free) for block in blocks):
        return True
    rng = np.random.default_rng(0)
    generic = [each.covariance.factor(rng.uniform(0.2, 0.5, each.covariance.n_params)) for each in blocks]
    roots, is_whole = carried_over(inner, outer, generic)
    return is_whole and all(host.covariance.holds(root) for host, root in zip(hosts, roots, strict=True))


def _effects(block: Block) -> set[tuple[Any, ...]]:
    return {(block.group, block.part, logit, column.parts) for logit in block.logits for column in block.columns}


def carried_over(inner: Posed, outer: Posed, factors: Sequence[np.ndarray]) -> tuple[list[np.ndarray], bool]:
    """For each block of `outer`, a root of the covariance that imitates the `factors` of `inner`; and if all fit."""
    hosts, is_whole = outer.problem.blocks(outer.model), True
    roots = [np.zeros((host.size, host.size)) for host in hosts]
    for block, factor in zip(inner.problem.blocks(inner.model), factors, strict=True):
        alike = [at for at, host in enumerate(hosts) if _can_host(outer, host, inner, block)]
        z = inner.problem.design.matrix(block.columns)
        for chosen in [*([at] for at in alike), alike] if alike else []:
            basis = outer.problem.design.matrix([column for at in chosen for column in hosts[at].columns])
            if spans(basis, z):
                lengths = np.linalg.norm(basis, axis=0)
                shares = np.linalg.lstsq(basis / lengths, z)[0] / lengths[:, None]
                pieces = np.split(shares, np.cumsum([len(hosts[at].columns) for at in chosen])[:-1])
                moved = [
                    np.kron(_logit_map(hosts[at], block), each) @ factor
                    for at, each in zip(chosen, pieces, strict=True)
                ]
                is_whole &= all(np.allclose(a @ b.T, 0, atol=1e-9) for a, b in itertools.combinations(moved, 2))
                for at, each in zip(chosen, moved, strict=True):
                    roots[at] = np.linalg.qr(np.hstack([roots[at], each]).T).R.T
                break
        else:
            is_whole = False
    return roots, is_whole


def _logit_map(host: Block, block: Block) -> np.ndarray:
    """A sub-model's channel has a number that depends on which other sub-models there are."""
    return np.ones((1, 1)) if host.part else np.equal.outer(host.logits, block.logits) * 1.0


def _can_host(outer: Posed, host: Block, inner: Posed, block: Block) -> bool:
    if host.part != block.part or not _logit_map(host, block).any(axis=0).all():
        return False
    one, other = inner.problem.design.variables.group(block.group), outer.problem.design.variables.group(host.group)
    return len(one.levels) == len(other.levels) and lies_within(one, other)


def spans(basis: np.ndarray, columns: np.ndarray) -> bool:
    """Whether every one of `columns` is a combination of those of `basis`."""
    if basis.size and (basis[:, 0] == 1).all():
        basis, columns = np.c_[basis[:, 0], basis[:, 1:] - basis[:, 1:].mean(axis=0)], columns - columns[0]
    axes = np.linalg.qr(basis).Q
    left = np.linalg.norm(columns - axes @ (axes.T @ columns), axis=0)
    return bool((left <= 1e-6 * np.linalg.norm(columns, axis=0)).all())
