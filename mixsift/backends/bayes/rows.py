"""One model's rows as the kernels read them, with identical rows merged."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mixsift.backends.bayes.kernels.rows import predict_draws, rows_of_draws
from mixsift.data.frames import Labels
from mixsift.families.rows import NONE, packed_places
from mixsift.formulas.coding import Column
from mixsift.formulas.terms import Term
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


class Factor(NamedTuple):
    """All the random effects of one grouping factor."""

    group: Term
    labels: Labels
    blocks: dict[int, slice]
    """For its members of `Problem.blocks`, where they lie among its effects."""
    effects: slice
    """Its rows of `MergedRows.z`."""
    values: slice
    """Its part of the list of all group effects."""

    @property
    def size(self) -> int:
        return int(self.effects.stop - self.effects.start)

    @property
    def levels(self) -> int:
        return len(self.labels.levels)


def factors_of(problem: Problem, model: Model) -> list[Factor]:
    """The grouping factors, from the fewest levels to the most."""
    variables, factors, effect, value = problem.design.variables, [], 0, 0
    groups = dict.fromkeys(bar.group for bar in model.formula.bars)
    for group in sorted(groups, key=lambda group: len(variables.group(group).levels)):
        blocks, size, labels = {}, 0, variables.group(group)
        for index, block in enumerate(problem.blocks(model)):
            if block.group == group:
                blocks[index] = slice(size, size := size + block.size)
        effects, values = (
            slice(effect, effect := effect + size),
            slice(value, value := value + size * len(labels.levels)),
        )
        factors.append(Factor(group, labels, blocks, effects, values))
    return factors


class MergedRows(NamedTuple):
    """Arrays whose last axis is the distinct rows."""

    x: np.ndarray
    """Each predictor's fixed columns in turn."""
    z: np.ndarray
    """The column that each random effect multiplies."""
    cells: np.ndarray
    """For each random effect, the row's place in the list of all group effects."""
    offset: np.ndarray
    """Of each channel."""
    response: np.ndarray
    slots: np.ndarray
    constants: np.ndarray
    frequencies: np.ndarray
    """The user's frequency weights, which `response` and `constants` include."""
    counts: np.ndarray
    """How many of the user's rows are merged into each."""
    source: np.ndarray
    """One of those rows."""

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(*(np.take(each, indices, axis=-1) for each in self))


class Likelihood:
    """The likelihood of one model given its group effects. Rows are merged only within the groups of `apart`."""

    def __init__(self, problem: Problem, model: Model, apart: Labels | None = None) -> None:
        design, family, blocks = problem.design, problem.family(model), problem.blocks(model)
        self.problem, self.model, self.family, self.factors = problem, model, family, factors_of(problem, model)
        self.predictors = predictors = problem.predictors(model)
        self.n_channels, self.n_curved, self.n_extra = family.n_channels, family.n_curved, len(family.extras)
        self.units = np.where(np.arange(self.n_channels) < len(family.logits), family.unit, 1.0)[:, None]
        """The size of a large change in each channel."""
        self.slot_table = np.array(family.slots, np.int64).reshape(-1, 4)
        self.first_shift = next((each.first_channel for each in predictors if len(each.shifts) > 1), NONE)
        """The first of the channels that each move one threshold."""
        pairs: list[tuple[int, int]] = []
        fixed: list[Column] = []
        for each in predictors:
            pairs += [(len(fixed) + j, channel) for channel in each.channels for j in range(len(each.columns))]
            fixed += each.columns
        self.coefficients = np.array(pairs, np.int64).reshape(-1, 2)
        """Each coefficient's row of `MergedRows.x`, and its channel."""
        self.n_derivatives = family.n_derivatives
        response, slots, constants = family.packed, family.slot_indices(), family.constants()
        columns: list[Column] = []
        logits, cells = [], []
        for factor in self.factors:
            for block in (blocks[index] for index in factor.blocks):
                columns += block.columns * len(block.logits)
                logits += [logit for logit in block.logits for _ in block.columns]
            cells += [
                first + factor.labels.codes for first in range(factor.values.stop)[factor.values][:: factor.levels]
            ]
        self.logits = np.array(logits, np.int64)
        every = MergedRows(
            design.rows(fixed),
            design.rows(columns),
            np.array(cells, np.uint32).reshape(-1, design.n),
            np.array([design.offset(each.offsets) for each in predictors for _ in each.labels]),
            response,
            slots.astype(np.int32),
            constants,
            family.frequencies,
            np.ones(design.n),
            np.arange(design.n),
        )
        keys = np.vstack([*([apart.codes] if apart else []), every.cells, every.frequencies, every.offset, every.z])
        keys = np.vstack([keys, every.response, every.x])
        order = np.lexsort(keys)
        fresh = np.r_[True, np.diff(keys[:, order]).any(axis=0)]
        self.merged = np.empty(design.n, np.intp)
        """The distinct row that each of the user's rows is."""
        self.merged[order] = np.cumsum(fresh) - 1
        self.rows = every.take(order[fresh])._replace(counts=np.bincount(self.merged).astype(float))

    @cached_property
    def address(self) -> int:
        """Of the row kernel, which a PyMC model does not need compiled."""
        return self.family.row_kernel()

    def predict(self, rows: MergedRows, coef: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """The linear predictors, (draws, channels, rows)."""
        eta = np.empty((len(coef), self.n_channels, len(rows.counts)))
        columns = rows.x, self.coefficients, rows.z, rows.cells, self.logits, rows.offset
        predict_draws(_plain(coef), _plain(effects), *columns, eta)
        return eta

    def derivatives(self, rows: MergedRows, eta: np.ndarray, phi: np.ndarray, count: int) -> np.ndarray:
        """The first `count` outputs of the family's kernel, (draws, count, rows)."""
        out, kept = np.zeros((self.n_derivatives, len(rows.counts))), np.empty((len(eta), count, len(rows.counts)))
        rows_of_draws(self.address, _plain(eta), rows.response, _plain(phi), out, kept)
        return kept

    def linearised(self, rows: MergedRows, eta: np.ndarray, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pull r and curvature W in r'η - η'Wη / 2, the log-likelihood's expansion about `eta`.

        Both are of the curved channels. W joins no two predictors, and where a row is not log-concave it is half the
        squared slope, without which Newton's steps would swing from side to side.
        """
        size = self.n_curved
        out = self.derivatives(rows, eta, phi, 1 + size + size * (size + 1) // 2)
        slopes, curvature = out[:, 1 : 1 + size], out[:, 1 + size + packed_places(size)]
        if size == 1 or self.family.curved_parts:
            squares = (0.5 * slopes**2 / rows.frequencies)[:, None]
            curvature = np.where(curvature < 0, squares, curvature) * np.eye(size)[..., None]
        slopes, curvature = slopes * rows.counts, curvature * rows.counts
        return np.einsum("sabn,sbn->san", curvature, eta[:, :size]) - slopes, curvature


def by_draw(convert: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """A family's `to_phi` or `to_extra` of each row."""
    return np.array([convert(each) for each in values]) if values.size else values


def _plain(array: np.ndarray) -> np.ndarray:
    return np.require(array, float, ["C", "W"])
