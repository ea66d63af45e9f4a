"""Where a mixed curve's search begins: the pooled fit, its twins, and the groups' own fits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixsift.curves.catalogue import CATALOGUE
from mixsift.curves.draws import draw
from mixsift.curves.form import Form, Rows, finite
from mixsift.curves.losses import LOSSES
from mixsift.curves.mixed.study import Study
from mixsift.curves.projection import descend, project
from mixsift.curves.solving import Coordinates, coordinates_of, in_order, optimum, seeds_of
from mixsift.curves.specification import Specification
from mixsift.curves.tidying import twins
from mixsift.errors import MixsiftError, listing

_MOST_BRANCHES, _MOST_OTHERS, _MOST_STARTS, _MOST_GROUPS, _POOLED_ROWS = 6, 16, 30, 16, 1_000


class Start(NamedTuple):
    theta: np.ndarray
    units: np.ndarray
    """Columns: changes of θ that are each of ordinary size."""


class Pooled(NamedTuple):
    """The curve's parameters if all rows share them."""

    values: np.ndarray
    branch: int = 0
    """Which of the ways in which rates or terms can change places this is."""
    is_optimum: bool = True


def pooled(specification: Specification, rows: Rows, logs: tuple[str, ...]) -> list[Pooled]:
    """The pooled fit on each branch and, if it is vague, other curves that fit about as well.

    The user's start settles the branch, as does the order that the catalogue gives to terms.
    """
    few, written = rows.in_order().thinned(_POOLED_ROWS), coordinates_of(specification, None).form
    curve, positive = CATALOGUE.get(specification.curve or ""), np.isin(specification.parameters, logs)
    most = 1 if specification.start or (curve and curve.terms) else _MOST_BRANCHES

    def branches(values: np.ndarray) -> list[np.ndarray]:
        found = twins(written, values, few, LOSSES["ls"], most) if most > 1 and np.isfinite(values).all() else [values]
        return [each for each in found if (each[positive] > 0).all()]

    coordinates, theta = optimum(specification, few)
    with np.errstate(all="ignore"):
        best = branches(coordinates.form.report(theta))
        others = (
            _plainer(specification, coordinates, theta, few, positive)
            if not best or _is_vague(written, best[0], few)
            else []
        )
        if not best:
            coordinates, theta = optimum(specification._replace(bounds=dict.fromkeys(logs, (0.0, np.inf))), few)
            best = [coordinates.form.report(theta)]
            lacking = np.array(specification.parameters)[positive & ~(best[0] > 0)]
            if len(lacking) and not others:
                raise MixsiftError(f"The data make {listing(lacking)} zero or negative, so log() cannot apply to it.")
        found = [Pooled(values, branch) for branch, values in enumerate(best)]
        orders = [np.argsort(values[written.searched]).tolist() for values in best]
        for values in (twin for other in others for twin in branches(other)):
            order = np.argsort(values[written.searched]).tolist()
            found.append(Pooled(values, orders.index(order) if order in orders else 0, False))
    return found[:_MOST_STARTS]


def _vagueness(form: Form, theta: np.ndarray, rows: Rows) -> np.ndarray:
    """Each parameter's standard error, as a multiple of what it would be if the others were known, and itself."""
    jacobian, lengths = form.scaled_jacobian(theta, rows)
    _, singular, axes = np.linalg.svd(jacobian, full_matrices=False)
    inflation = np.linalg.norm(axes.T / np.maximum(singular, 1e-14), axis=1)
    return np.array([inflation, inflation / lengths * np.sqrt(np.mean(form.residuals(theta, rows) ** 2))])


def _is_vague(form: Form, theta: np.ndarray, rows: Rows) -> bool:
    return not (3 * _vagueness(form, theta, rows)[1] < np.abs(theta)).all()


def _plainer(
    specification: Specification, coordinates: Coordinates, theta: np.ndarray, rows: Rows, positive: np.ndarray
) -> list[np.ndarray]:
    """Curves that fit nearly as well as `theta`, and whose parameters are the best told apart.

    Variation among groups hides a curve's detail from a pooled fit, whose optimum is then often at some extreme.
    """
    form, curve = coordinates.form, CATALOGUE.get(specification.curve or "")
    few = coordinates.rows(rows).thinned(300)
    if curve and coordinates.axis:
        starts = seeds_of(curve, form, few)
    else:
        starts = draw(form, few, 600, np.random.default_rng(0))
    screened = project(form, np.clip(starts, form.low, form.high), few)
    leaders = screened.theta[np.argsort(screened.squares, kind="stable")[:150]]
    stages = [descend(form, leaders, few, steps) for steps in (0, 2, 5)]
    thetas, squares = np.vstack([each.theta for each in stages]), np.concatenate([each.squares for each in stages])
    least = min(np.sum(form.residuals(theta, few) ** 2), squares.min())
    close = thetas[squares <= max(least * (1 + 20 / len(few.y)), np.sort(squares)[:30].max())]
    close = [in_order(curve, form, each) if curve else each for each in close if np.isfinite(each).all()]
    found: list[np.ndarray] = []
    for each in sorted(
        close, key=lambda each: np.log(_vagueness(form, each, few)[0]).sum() + _overreach(form, each, few)
    ):
        values = form.report(each)
        is_new = not any(np.allclose(values, other, rtol=0.3, atol=0) for other in found)
        if is_new and np.isfinite(values).all() and (values[positive] > 0).all():
            found.append(values)
            if len(found) == _MOST_OTHERS:
                break
    return found


def _overreach(form: Form, theta: np.ndarray, rows: Rows) -> float:
    """A penalty for parameters that rest on a few rows, as the height of a spike does."""
    jacobian = form.scaled_jacobian(theta, rows)[0]
    return float(np.log(np.maximum((jacobian**4).sum(axis=0), 1 / len(rows.y)) + ~jacobian.any(axis=0)).sum())


def modelled(study: Study, values: np.ndarray) -> np.ndarray:
    """The curve's parameters on the scales that they are modelled on."""
    return np.where(np.isin(study.specification.parameters, study.structure.logs), np.log(values), values)


def from_groups(study: Study, typical: np.ndarray) -> Iterator[np.ndarray]:
    """Medians of groups' own fits, each a few steps from `typical`. Pooling flattens a curve that groups shift."""
    rows, codes = study.rows, study.groups.codes
    if not len(study.varying):
        return
    sizes = np.bincount(codes)
    usable = np.flatnonzero(sizes >= len(typical))
    usable = usable[np.argsort(np.bincount(codes, rows.y)[usable] / sizes[usable], kind="stable")]
    if len(usable) < 2:
        return
    chosen = usable[np.unique(np.linspace(0, len(usable) - 1, _MOST_GROUPS).round().astype(int))]
    own = rows._replace(columns={**rows.columns, "": codes}).take(np.flatnonzero(np.isin(codes, chosen)))
    own = own.in_order().thinned(_POOLED_ROWS)
    own = own._replace(scale=own.scale * (own.columns[""] == chosen[:, None]))
    found = descend(Form(study.tree, study.parameters, {}), np.tile(typical, (len(chosen), 1)), own, 12, 1e-4)
    if np.isfinite(found.squares).any():
        yield np.median(found.theta[np.isfinite(found.squares)], axis=0)


def start_at(study: Study, typical: np.ndarray, among: float, growth: float = 0.5) -> Start | None:
    """A start with these parameters in every row, or None if the curve is undefined there.

    The random effects take the share `among` of the residuals' size. `growth` is the error's power of the mean.
    """
    theta = np.zeros(study.size)
    theta[study.coefficients] = typical[study.owners]
    if not np.isfinite(theta).all():
        return None
    for name in study.designs:
        own = np.flatnonzero(study.owners == study.parameters.index(name))
        x = study.points.x[own]
        theta[own] *= np.eye(len(own))[0] if (x[0] == 1).all() else np.linalg.lstsq(x.T, np.ones(study.n))[0]
    scales = _scales(study, theta)
    if scales is None:
        return None
    units, noise, level = scales
    on_diagonal = study.entries[0] == study.entries[1]
    theta[study.factors] = np.diag(units)[study.factors] * on_diagonal * among / np.sqrt(max(len(study.varying), 1))
    theta[study.errors] = study.error.resembling(noise * (0.6 if len(study.varying) else 1), level, growth)
    return Start(theta, units)


def units_at(study: Study, theta: np.ndarray) -> np.ndarray:
    scales = _scales(study, theta)
    return np.eye(study.size) if scales is None else scales[0]


def _scales(study: Study, theta: np.ndarray) -> tuple[np.ndarray, float, float] | None:
    """The units of θ, and the usual sizes of a residual and of the mean, if every group were typical."""
    rows, mean = study.rows, study.curve(theta, study.points)
    if not np.isfinite(mean).all():
        return None
    if study.error.vanishes and not mean.all():
        raise MixsiftError(
            f"The curve is zero in {np.sum(mean == 0):,} rows, where a {study.structure.error} error has no variance. "
            "Use error='combined', or leave those rows out."
        )
    level = float(np.abs(mean).mean()) or 1.0
    relative = np.abs(mean) / level if study.structure.error == "proportional" else 1.0
    weights = rows.scale / np.maximum(relative, 0.05)
    noise = float(np.sqrt(np.mean((weights * (rows.y - mean)) ** 2)))
    if noise <= 1e3 * rows.rounding:
        raise MixsiftError(f"One curve fits {listing([study.specification.response])} exactly, so no variance is left.")
    slopes = study.slopes(theta, study.points) * weights / noise
    jacobian = slopes[study.owners] * study.points.x
    lengths = np.sqrt(np.einsum("cn,cn->c", jacobian, jacobian))
    if not np.isfinite([noise, *lengths]).all():
        return None
    lengths[lengths < 1e-150] = 1.0
    jacobian /= lengths[:, None]
    values, axes = np.linalg.eigh(jacobian @ jacobian.T)
    units = np.zeros((study.size, study.size))
    units[study.coefficients, study.coefficients] = axes / np.sqrt(np.maximum(values, 1e-8)) / lengths[:, None]
    # An effect of one unit moves the curve by about a residual. One that is not linear is kept within reason.
    effects = finite(1 / np.sqrt(np.mean(slopes[study.varying] ** 2, axis=1)))
    effects[effects == 0] = 1.0
    is_log = np.isin(study.specification.parameters, study.structure.logs)[study.varying]
    units[study.factors, study.factors] = np.diag(np.where(is_log, np.minimum(effects, 1), effects)[study.entries[0]])
    units[study.errors, study.errors] = study.error.units(noise, level)
    return units, noise, level
