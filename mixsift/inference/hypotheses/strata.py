"""Between-within tests: which combinations of coefficients are tested on groups, and on how many.

A *stratum* is a grouping factor with its intercept or one of its slopes, and has one observation a group. Its *moves*
are the changes of the coefficients that its random effects could imitate. A combination is tested on every stratum
with a move that alters it, so tests do not depend on how the model is coded.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixsift.data.frames import Labels
from mixsift.data.grouping import is_constant_within, lies_within, within_groups
from mixsift.formulas.terms import Term
from mixsift.inference.fitted import Fitted
from mixsift.inference.hypotheses.coding import Coding
from mixsift.model.nesting import spans

_INTERCEPT, _SLOPES_TOGETHER = "", "+"
_UNEXPLAINED, _ROUNDING = 1e-10, 1e-7


class Stratum(NamedTuple):
    moves: np.ndarray
    """(columns, moves): orthonormal, for columns of length one."""
    df: float
    inflation: float = 1.0
    """ML divides the stratum's squares by its observations, where an unbiased estimate divides by the df."""


class BetweenWithin:
    """A combination has the fewest df among its strata and, if `corrected`, the most inflation."""

    def __init__(self, fit: Fitted, corrected: bool) -> None:
        self.description = "t tests with between-within degrees of freedom"
        self.description += " and standard errors corrected for the number of groups" * corrected
        self._strata: list[Stratum] = []
        self._on_columns: list[np.ndarray] = []
        """For each stratum, the map from the parameters to its predictor's channels and columns of length one."""
        for predictor in fit.problem.predictors(fit.model)[::-1]:
            axes, triangle = np.linalg.qr(fit.problem.design.matrix(fit.problem.design.columns(predictor.terms)))
            lengths = np.linalg.norm(triangle, axis=0)
            own = _strata(fit, predictor.name, _Columns(axes, triangle / lengths))
            self._on_columns += [np.sign(Coding(fit, predictor).by_channel).mT / lengths] * len(own)
            self._strata += own
        self._df = np.array([each.df if each.df > 0 else np.nan for each in self._strata])
        self._inflations = np.array([each.inflation if corrected else 1.0 for each in self._strata])

    def each(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(self._involved(weights), self._df, np.inf).min(axis=1))

    def joint(self, weights: np.ndarray) -> float:
        return float(self.each(weights).min())

    def inflation(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(self._involved(weights), self._inflations, 1.0).max(axis=1))

    def _involved(self, weights: np.ndarray) -> np.ndarray:
        """(combinations, strata). What involves no other, as a gap between thresholds does, is tested on the rows."""
        involved = np.empty((len(weights), len(self._strata)), bool)
        for at, (stratum, on_columns) in enumerate(zip(self._strata, self._on_columns, strict=True)):
            own = weights @ on_columns
            involved[:, at] = np.linalg.norm(own @ stratum.moves, axis=(0, 2)) > _ROUNDING * np.linalg.norm(
                own, axis=(0, 2)
            )
        involved[:, -1] |= ~involved.any(axis=1)
        return np.asarray(involved)


class _Columns(NamedTuple):
    """The fixed columns, scaled to length one, as the QR factors `axes` and `triangle`."""

    axes: np.ndarray
    triangle: np.ndarray

    def imitated_by(self, effects: Sequence[np.ndarray], groups: Labels) -> np.ndarray:
        """The moves that, within each group, are some combination of `effects`."""
        codes, size, units = groups.codes, len(self.triangle), list[np.ndarray]()
        explained = np.zeros((size, size))
        for effect in effects:
            rest = effect - sum(unit * np.bincount(codes, effect * unit)[codes] for unit in units)
            squares = np.bincount(codes, rest * rest)
            is_new = squares > _ROUNDING**2 * np.bincount(codes, effect * effect)
            units.append(rest / np.sqrt(np.where(is_new, squares, np.inf))[codes])
            sums = np.reshape([np.bincount(codes, axis * units[-1]) for axis in self.axes.T], (size, len(squares)))
            explained += sums @ sums.T
        shares, directions = np.linalg.eigh(explained)
        return np.linalg.qr(np.linalg.solve(self.triangle, directions[:, shares > 1 - _UNEXPLAINED])).Q


def _strata(fit: Fitted, part: str, columns: _Columns) -> list[Stratum]:
    """One predictor's strata of the groups, and then the rows'."""
    labels = {
        bar.group: fit.problem.design.variables.group(bar.group)
        for bar in fit.model.formula.covariances
        if bar.part in (part, part or "repeated")
    }
    sizes = {group: len(each.levels) for group, each in labels.items()}
    moves = {group: _moves(fit, part, group, columns) for group in labels}
    outer = {
        group: [other for other in labels if sizes[other] < sizes[group] and lies_within(labels[group], labels[other])]
        for group in labels
    }
    found = []
    for group, own in moves.items():
        for effect, every in own.items():
            above = [other for other in outer[group] if effect in moves[other]]
            new = _beyond(every, [moves[other][effect] for other in above])
            enclosing = max((sizes[other] for other in above), default=0)
            # Where most enclosing groups hold a single group, the evidence comes from comparing those.
            counts = (sizes[group] - enclosing, new.shape[1]), (enclosing, every.shape[1])
            observations, used = max(counts, key=lambda count: count[0] - count[1]) if above else counts[0]
            df = observations - used
            if effect != _INTERCEPT or _has_random_level(fit, part, group):
                found.append(Stratum(new, df, observations / df if df > 0 else 1.0))
            elif df > 0:  # With no variance of its own, the stratum needs no correction and may be used up.
                found.append(Stratum(new, df))
    size = len(columns.triangle)
    within = _beyond(np.eye(size), [each.moves for each in found])
    innermost = [sizes[group] for group in labels if not any(group in each for each in outer.values())]
    df = max(
        fit.likelihood.observations.sum() - sum(innermost) + max(len(innermost) - 1, 0) - within.shape[1],
        max(innermost, default=0) - size,
    )
    df = df if df > 0 else max([1, *(each.df for each in found)])
    return [*found, Stratum(within, df)]


def _moves(fit: Fitted, part: str, group: Term, columns: _Columns) -> dict[str, np.ndarray]:
    """The moves of each stratum of a grouping factor. A slope's may also add a constant to each group."""
    groups, ones, effects = fit.problem.design.variables.group(group), np.ones(fit.nobs), _effects(fit, part, group)
    slopes = {name: within_groups(z, groups) for name, z in effects.items() if not is_constant_within(z, groups)}
    level = columns.imitated_by([ones], groups)
    found = {name: _beyond(columns.imitated_by([ones, z], groups), [level]) for name, z in slopes.items()}
    if len(slopes) > 1:
        together = columns.imitated_by([ones, *slopes.values()], groups)
        found[_SLOPES_TOGETHER] = _beyond(together, [level, *found.values()])
    return found | {_INTERCEPT: level}


def _effects(fit: Fitted, part: str, group: Term) -> dict[str, np.ndarray]:
    blocks = [block for block in fit.problem.blocks(fit.model) if (block.part, block.group) == (part, group)]
    return {column.name: fit.problem.design.values(column) for block in blocks for column in block.columns}


def _has_random_level(fit: Fitted, part: str, group: Term) -> bool:
    """Whether the random effects can shift a whole group, as an intercept or `(0 + f | group)` can."""
    if (term := fit.model.formula.repeated) and term.group == group:
        return True
    groups, effects = fit.problem.design.variables.group(group), list(_effects(fit, part, group).values())
    return any(is_constant_within(z, groups) for z in effects) or spans(np.transpose(effects), np.ones((fit.nobs, 1)))


def _beyond(moves: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """An orthonormal basis of the part of `moves` that is orthogonal to all `others`."""
    if not others:
        return moves
    directions, overlaps, _ = np.linalg.svd(moves.T @ np.hstack(others))
    return np.asarray(moves @ directions[:, (overlaps > _ROUNDING).sum() :])
