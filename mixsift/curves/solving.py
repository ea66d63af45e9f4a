"""From a specification and its rows to the optimum, in the form that suits them."""

from typing import NamedTuple

import numpy as np

from mixsift.curves import algebra
from mixsift.curves.catalogue import CATALOGUE, Curve
from mixsift.curves.determinacy import Uncertainty, assess, is_at_edge
from mixsift.curves.form import Columns, Form, Rows
from mixsift.curves.losses import LOSSES, objective
from mixsift.curves.search import search
from mixsift.curves.specification import Specification
from mixsift.curves.tidying import nearest_twin
from mixsift.errors import MixsiftError

_FREE = (-np.inf, np.inf)


class Coordinates(NamedTuple):
    """A form and, for a catalogue curve's working form, the origin and span that standardise its predictor."""

    form: Form
    axis: tuple[float, float] | None = None
    on_log_x: bool = False

    def columns(self, columns: Columns) -> Columns:
        if self.axis is None:
            return columns
        with np.errstate(all="ignore"):
            t = ((np.log(columns["x"]) if self.on_log_x else columns["x"]) - self.axis[0]) / self.axis[1]
        return {"t": t} | {name: values for name, values in columns.items() if name != "x"}

    def rows(self, rows: Rows) -> Rows:
        return rows._replace(columns=self.columns(rows.columns))


class Solution(NamedTuple):
    coordinates: Coordinates
    theta: np.ndarray
    uncertainty: Uncertainty


def solve(specification: Specification, rows: Rows) -> Solution:
    """The optimum and its uncertainty. The order of the rows makes no difference."""
    return _assessed(specification, rows, *optimum(specification, rows))


def on_branch_of(anchor: Solution, own: Solution, specification: Specification, rows: Rows) -> Solution:
    """The same curve as `own`, in the parameters that are nearest to those of `anchor`."""
    form, loss = own.coordinates.form, LOSSES[specification.loss]
    with np.errstate(all="ignore"):
        theta = nearest_twin(form, own.theta, rows.in_order(), loss, dict(zip(form.names, anchor.theta, strict=True)))
    return own if theta is own.theta else _assessed(specification, rows, own.coordinates, theta)


def _assessed(specification: Specification, rows: Rows, coordinates: Coordinates, theta: np.ndarray) -> Solution:
    form, loss = coordinates.form, LOSSES[specification.loss]
    with np.errstate(all="ignore"):
        uncertainty = assess(form, theta, coordinates.rows(rows.in_order()), loss, specification.n_fitted)
    if np.isnan(form.report(theta)).any() and not uncertainty.undetermined.any():
        raise MixsiftError("No real parameters give this curve the sign and shape of the data.")
    far = [name for name, values in rows.columns.items() if np.abs(values).min() > 2 * np.ptp(values)]
    if far and coordinates.axis is None and (uncertainty.undetermined & is_at_edge(theta)).any():
        name, origin = specification.predictors[far[0]], rows.columns[far[0]].min()
        raise MixsiftError(
            f"This curve needs a parameter beyond the range of floating point, because {name} is far from zero. "
            f"Write ({name} - {origin:.6g}) in its place, or name a curve of the catalogue and give no bounds."
        )
    return Solution(coordinates, theta, uncertainty)


def optimum(specification: Specification, rows: Rows) -> tuple[Coordinates, np.ndarray]:
    """The best parameters within the bounds."""
    if len(rows.y) <= specification.n_fitted:
        raise MixsiftError(
            f"The curve has {specification.n_fitted} parameters and needs more complete rows than that; "
            f"the data have {len(rows.y)}."
        )
    with np.errstate(all="ignore"):
        coordinates, theta = (_named if specification.curve else _free_form)(specification, rows.in_order())
    if theta is None:
        raise MixsiftError(
            "The curve is infinite or undefined on some row for every start that was tried. Look for a "
            "logarithm or power of a negative number or a division by zero, or give start= or wider bounds."
        )
    return coordinates, theta


def coordinates_of(specification: Specification, axis: tuple[float, float] | None) -> Coordinates:
    """The working form on `axis`, or without one the curve as the user writes it."""
    curve, bounds = CATALOGUE.get(specification.curve or ""), dict(specification.bounds)
    if curve is None or axis is None:
        for name in curve.positive if curve else ():
            bounds[name] = _both(bounds.get(name, _FREE), (1e-300, np.inf))
        return Coordinates(Form(specification.tree, specification.parameters, bounds))
    constants = {"x0": float(axis[0]), "s": float(axis[1])}
    reported = {name: algebra.substitute(algebra.read(text), constants) for name, text in curve.reported.items()}
    tree, limits = algebra.substitute(algebra.read(curve.working), constants), dict(curve.limits)
    for name, (low, high) in bounds.items():
        inside = algebra.names(reported[name])
        if len(inside) == 1 and isinstance(slope := algebra.derivative(reported[name], inside[0]), float):
            limits[inside[0]] = _both((low / slope, high / slope), limits.get(inside[0], _FREE))
    names = [name for name in algebra.names(tree) if name not in ("t", "dose")]
    return Coordinates(Form(tree, names, limits, reported), axis, curve.on_log_x)


def _both(bounds: tuple[float, float], convention: tuple[float, float]) -> tuple[float, float]:
    if bounds[1] < convention[0]:
        raise MixsiftError("The bounds leave no room for a parameter that this curve keeps positive.")
    return max(bounds[0], convention[0]), min(bounds[1], convention[1])


def _free_form(specification: Specification, rows: Rows) -> tuple[Coordinates, np.ndarray | None]:
    coordinates, loss = coordinates_of(specification, None), LOSSES[specification.loss]
    seeds = np.empty((0, len(coordinates.form.names)))
    if specification.bounds:
        # A bounded parameter cannot be solved linearly, which makes the search harder: try without bounds first.
        unbounded = search(
            Form(coordinates.form.tree, coordinates.form.names, {}), rows, loss, seeds, specification.start
        )
        seeds = seeds if unbounded is None else unbounded[None]
    return coordinates, search(coordinates.form, rows, loss, seeds, specification.start)


def _named(specification: Specification, rows: Rows) -> tuple[Coordinates, np.ndarray | None]:
    curve, loss = CATALOGUE[str(specification.curve)], LOSSES[specification.loss]
    axis = _axis(specification, curve, rows.columns["x"])
    coordinates = coordinates_of(specification._replace(bounds={}), axis)
    working = coordinates.rows(rows)
    seeds = seeds_of(curve, coordinates.form, working.thinned(400))
    theta = search(coordinates.form, working, loss, seeds, {})
    if theta is None:
        return coordinates, None
    theta = in_order(curve, coordinates.form, theta)
    unbounded = coordinates.form.report(theta)
    coordinates = coordinates_of(specification, axis)
    if not _obeys(specification, unbounded):
        theta = search(coordinates.form, working, loss, np.vstack([theta, seeds]), {})
        theta = None if theta is None else in_order(curve, coordinates.form, theta)
    usable = theta is not None and _obeys(specification, coordinates.form.report(theta))
    if usable and not specification.start:
        return coordinates, theta
    # A start, or a bound on a mixture of working parameters, applies only to the equation as it is written.
    written = coordinates_of(specification, None)
    other = search(written.form, rows, loss, unbounded[None], specification.start)
    if theta is not None and usable:
        least = objective(loss, coordinates.form, theta, working) - len(rows.y) * rows.rounding**loss.power
        if other is None or objective(loss, written.form, other, rows) > least * (1 - 1e-7):
            return coordinates, theta
    return written, None if other is None else in_order(curve, written.form, other)


def seeds_of(curve: Curve, working: Form, rows: Rows) -> np.ndarray:
    return np.array(
        [[start.get(name, 0.0) for name in working.names] for start in curve.starts(rows.columns["t"], rows.y)]
    )


def _axis(specification: Specification, curve: Curve, x: np.ndarray) -> tuple[float, float]:
    name = specification.predictors["x"]
    if curve.on_log_x and x.min() < 0:
        raise MixsiftError(
            f"The curve {specification.curve} raises {name} to a power, but {name} goes down to {x.min():g}."
        )
    x = np.log(x[x > 0]) if curve.on_log_x else x
    if not len(x) or x.min() == x.max():
        raise MixsiftError(f"A curve needs {name} to take at least two {'positive ' * curve.on_log_x}values.")
    return float(x.min()), float(np.ptp(x))


def _obeys(specification: Specification, values: np.ndarray) -> bool:
    by_name = dict(zip(specification.parameters, values, strict=True))
    return all(
        low - 1e-14 * abs(low) <= by_name[name] <= high + 1e-14 * abs(high)
        for name, (low, high) in specification.bounds.items()
    )


def in_order(curve: Curve, form: Form, theta: np.ndarray) -> np.ndarray:
    """Terms that can swap places, sorted, unless bounds tell them apart."""
    if not curve.terms:
        return theta
    lower = [name.lower() for name in form.names]
    places = np.array([[lower.index(name.lower()) for name in term] for term in curve.terms])
    ordered = theta.copy()
    ordered[places] = theta[places[np.argsort(theta[places[:, 0]])]]
    return ordered if ((form.low <= ordered) & (ordered <= form.high)).all() else theta
