"""The search reaches the global optimum of simulated data, and the algebra under it is exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixsift as ms
from benchmarks.curve_recovery import is_recovered, named_formula, true_curve
from mixsift.curves import algebra
from mixsift.curves.catalogue import CATALOGUE


def evaluate(text, values):
    return algebra.Program([algebra.read(text)])(values)[0]


@pytest.mark.parametrize("curve", CATALOGUE)
def test_random_truths_in_random_units_are_recovered(curve):
    assert all(is_recovered(curve, number, seed=2) for number in range(2))


@pytest.mark.parametrize("curve", ["exp2", "gompertz", "weibull", "holliday"])
def test_random_truths_are_recovered_under_lad(curve):
    assert is_recovered(curve, 0, seed=2, loss="lad")


@pytest.mark.parametrize("curve", CATALOGUE)
def test_reported_parameters_and_errors_are_those_of_the_equation(curve):
    random, u = np.random.default_rng(4), np.linspace(0.02, 1, 60)
    truth = true_curve(curve, u, random)
    data = {"dose": 2 + 0 * u, "x": 30 * u, "y": truth + random.normal(0, 1e-8, 60)}
    fit = ms.fit_curve(named_formula(curve), data, curve)
    tree, values = algebra.read(CATALOGUE[curve].equation), {**fit.params, **data}
    assert_allclose(algebra.Program([tree])(values)[0], truth, atol=1e-7)
    slopes = algebra.Program([algebra.derivative(tree, name) for name in fit.params.index])(values)
    jacobian = np.column_stack(np.broadcast_arrays(*slopes))
    lengths = np.linalg.norm(jacobian, axis=0)
    assert_allclose(fit.se, fit.sigma * np.linalg.norm(np.linalg.pinv(jacobian / lengths), axis=1) / lengths, rtol=1e-4)
    rates = fit.params.filter(like="k")
    assert list(rates) == sorted(rates)


@pytest.mark.parametrize(
    ("equation", "truth"),
    [
        ("a*sin(w*x + p) + b*sin(v*x + q)", {"a": 1, "w": 23, "p": 1, "b": 0.5, "v": 71, "q": 4}),
        ("a*exp(-((x - m)/s)^2) + b/(1 + ((x - n)/r)^2)", {"a": 1, "m": 0.3, "s": 0.04, "b": 2, "n": 0.7, "r": 0.02}),
        ("(a + b*x + c*x^2)/(1 + d*x + e*x^2)", {"a": 1, "b": -4, "c": 9, "d": -3, "e": 8}),
        ("d + (a - d)/(1 + (x/c)^b)^g", {"d": 1, "a": 3, "c": 0.3, "b": 0.8, "g": 2}),
        ("v*x/(k*(1 + z/i) + x)", {"v": 1, "k": 0.1, "i": 0.3}),
        ("a + b*x + c*pmax(x - k, 0)", {"a": 1, "b": 1, "c": -3, "k": 0.4}),
        ("exp(a + b*x + c*z)", {"a": 1, "b": -3, "c": 2}),
    ],
)
@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_free_form_curves_are_recovered(equation, truth, unit):
    random = np.random.default_rng(5)
    x, z = np.append(0, random.random(79)), random.random(80)
    errors = random.normal(0, 0.01, 80)
    y = evaluate(equation, {**truth, "x": x, "z": z}) + errors
    fit = ms.fit_curve(f"y ~ {equation}", {"x": x * unit, "z": z / unit, "y": y * unit})
    assert fit.objective <= errors @ errors * unit**2


def test_a_search_on_thinned_rows_ends_at_the_optimum_of_all():
    random = np.random.default_rng(6)
    x = np.arange(12_000.0)
    data = {"x": x, "y": 3 * np.sin(x / 200 + 1) + random.normal(size=len(x))}
    fit = ms.fit_curve("y ~ a*sin(x/s + p)", data)
    assert fit.sigma == pytest.approx(1, abs=0.02)
    a, s, p = fit.params
    assert abs(np.corrcoef(fit.residuals, a * x * np.cos(x / s + p))[0, 1]) < 1e-3


@pytest.mark.parametrize(
    "text",
    [f"{name}(b*x)" for name in [*algebra._FUNCTIONS, "sqrt", "log10", "log2", "arctan"]]
    + ["x^b", "b^x", "(b*x)^b", "x/(b + x) - b/x", "pmin(b, x)*pmax(b^2, x)"],
)
def test_derivatives_are_exact(text):
    x, b, step = np.array([0.1, 0.45, 0.9]), 0.7, 1e-6
    numeric = (evaluate(text, {"x": x, "b": b + step}) - evaluate(text, {"x": x, "b": b - step})) / (2 * step)
    exact = algebra.Program([algebra.derivative(algebra.read(text), "b")])({"x": x, "b": b})[0]
    assert_allclose(exact, numeric, rtol=1e-6, atol=1e-9)
