"""The integrals that improve on Laplace: nested quadrature and expectation propagation."""

import itertools
import time

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit, logsumexp
from scipy.stats import multivariate_normal

import mixsift as ms
from mixsift.backends.gauss_hermite import group_rule
from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.deadlines import OutOfTime, stopping_at
from mixsift.model.estimate import PROPAGATED

pytestmark = pytest.mark.slow
NESTED = "y ~ x + (1 | town) + (1 | person)"


def people(count=150):
    """Simulated: three rows a person, people within towns, and items crossed with both."""
    rng = np.random.default_rng(3)
    person = np.arange(3 * count) // 3
    town, item, x = person // 5, rng.integers(12, size=len(person)), rng.normal(size=len(person))
    eta = 0.6 * x + 2 * rng.normal(size=count)[person] + rng.normal(size=count)[town] + 0.6 * rng.normal(size=12)[item]
    latent = eta + rng.logistic(size=len(x))
    columns = {"y": (latent > 0) * 1, "grade": np.searchsorted([-1, 1], latent), "x": x}
    return pd.DataFrame(columns | {"person": person, "town": town, "item": item})


def on_a_fixed_grid(fit, data):
    z = np.linspace(-7, 7, 71)
    log_weights = -0.5 * z**2 - logsumexp(-0.5 * z**2)
    town, person = (fit.random_sd.filter(like=name).iloc[0] * z for name in ("town", "person"))
    eta = (fit.coef.iloc[0] + fit.coef["x"] * data.x.to_numpy())[:, None, None] + town[:, None] + person
    rows = log_expit(eta * (2 * data.y.to_numpy() - 1)[:, None, None])
    by_person = logsumexp(rows.reshape(-1, 3, 71, 71).sum(axis=1) + log_weights, axis=2)
    return logsumexp(by_person.reshape(-1, 5, 71).sum(axis=1) + log_weights, axis=1).sum()


def test_the_default_integrates_nested_factors():
    data = people()
    fit = ms.fit(NESTED, data)
    assert "quadrature" in fit.method
    assert fit.loglik == pytest.approx(on_a_fixed_grid(fit, data), abs=0.03)
    fine = ms.fit(NESTED, data, backend=ms.Quadrature(25))
    assert fine.loglik == pytest.approx(on_a_fixed_grid(fine, data), abs=1e-4)


def test_propagation_removes_most_of_the_error_of_laplace():
    exact, near, far = (
        ms.fit(NESTED, people(), backend=each) for each in (ms.Quadrature(15), "propagation", "laplace")
    )
    assert abs(near.loglik - exact.loglik) < 0.25 * abs(far.loglik - exact.loglik)
    assert near.random_sd.to_numpy() == pytest.approx(exact.random_sd.to_numpy(), rel=0.06)


@pytest.mark.parametrize("points", [3, PROPAGATED])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("grade ~ x + (1 + x | town) + (1 | person)", "ordinal"),
        ("grade ~ x + (1 | town) + (1 | person)", "multinomial"),
    ],
)
def test_gradients_are_those_of_the_objective(formula, family, points):
    fit = ms.fit(formula, people(40), family, backend="laplace")
    surface = RowSurface(Workbench(fit.problem), fit.model, points)
    x = surface.start() + 0.1
    steps = 1e-4 * np.eye(len(x))
    differences = (surface.evaluate(x + steps)[0] - surface.evaluate(x - steps)[0]) / 2e-4
    assert surface.evaluate([x])[1][0] == pytest.approx(differences, abs=2e-5)


def test_a_crossed_search_is_corrected_and_its_rows_are_their_lone_fits(tmp_path):
    data = people()
    ranking = ms.select("y ~ x + (1 | person) + (1 | item)", data, "binomial(logit)", n_jobs=1)
    assert "propagation" in ranking.best.method
    backend = ms.Quadrature(ranking.best.estimate.points)
    for formula, loglik in zip(ranking.table.formula, ranking.table.loglik, strict=True):
        assert ms.fit(formula, data, backend=backend).loglik == pytest.approx(loglik, abs=1e-4)
    ranking.best.save(tmp_path / "fit")
    assert ms.load(tmp_path / "fit").confint().equals(ranking.best.confint())


def test_crossed_quadrature_is_that_of_one_factor_when_the_other_has_no_variance():
    fits = (ms.fit(f"y ~ x + (1 | person){more}", people(), backend="laplace") for more in ("", " + (1 | item)"))
    alone, crossed = (RowSurface(Workbench(fit.problem), fit.model, 9) for fit in fits)
    assert crossed.evaluate([[0.2, 0.5, 2, 0]])[0] == pytest.approx(alone.evaluate([[0.2, 0.5, 2]])[0], abs=1e-6)
    x, steps = np.array([0.2, 0.5, 2, 0.7]), 1e-4 * np.eye(4)
    differences = (crossed.evaluate(x + steps)[0] - crossed.evaluate(x - steps)[0]) / 2e-4
    assert crossed.evaluate([x])[1][0] == pytest.approx(differences, abs=1e-4)


@pytest.mark.parametrize("size", [4, 6, 8])
def test_the_spherical_rule_has_the_moments_of_a_normal(size):
    nodes, logs = group_rule(4, size)
    weights, moments = np.exp(logs - 0.5 * (nodes**2).sum(axis=1)), [1, 0, 1, 0, 3, 0, 15, 0]
    for powers in itertools.product(range(8), repeat=3):
        if sum(powers) <= 7:
            expected = np.prod(np.take(moments, powers))
            assert weights @ (nodes[:, :3] ** powers).prod(axis=1) == pytest.approx(expected, abs=1e-10)


def test_an_outcome_that_never_varies_within_groups_has_no_variance_to_estimate():
    data = people().assign(y=lambda frame: frame.person % 3 == 0)
    with pytest.raises(ms.MixsiftError, match="never varies within person"):
        ms.fit("y ~ x + (1 | person)", data)


def test_a_deadline_ends_a_long_compiled_call():
    fit = ms.fit(NESTED, people(), backend="laplace")
    surface = RowSurface(Workbench(fit.problem), fit.model, 61)
    surface.evaluate([surface.start()])
    began = time.process_time()
    with pytest.raises(OutOfTime), stopping_at(time.monotonic() + 0.2):
        surface.evaluate([surface.start()] * 2000)
    assert time.process_time() - began < 2


def test_the_panel_of_fully_crossed_slopes_gives_the_dense_likelihood():
    rng = np.random.default_rng(5)
    subject, item = np.divmod(np.flatnonzero(rng.random(14 * 9) < 0.8), 9)
    x = rng.normal(size=len(item))
    effects = rng.normal(size=(4, 14))
    y = (
        effects[0, subject]
        + effects[1, subject] * x
        + effects[2, item]
        + effects[3, item] * x
        + rng.normal(size=len(x))
    )
    data = pd.DataFrame({"y": y, "x": x, "subject": subject, "item": item})
    fit = ms.fit("y ~ x + (x | subject) + (x | item)", data, reml=False)
    z = np.column_stack([np.ones(len(x)), x])

    def loglik(scales):
        covariance = fit.sigma**2 * np.eye(len(x))
        for name, block, scale in zip(("subject", "item"), fit.random_cov, scales, strict=True):
            covariance += scale * z @ np.asarray(block) @ z.T * np.equal.outer(*[data[name].to_numpy()] * 2)
        return multivariate_normal.logpdf(y, z @ fit.coef, covariance)

    assert fit.loglik == pytest.approx(loglik([1, 1]), abs=1e-7)
    assert all(loglik(1 + step) < fit.loglik for step in 0.005 * np.vstack([np.eye(2), -np.eye(2)]))


def test_a_wide_factor_has_the_errors_of_its_information():
    rng = np.random.default_rng(6)
    level, x = np.arange(900) % 60, rng.normal(size=900)
    y = rng.poisson(np.exp(1 + 0.3 * x + 0.3 * rng.normal(size=60)[level]))
    fit = ms.fit("y ~ x + f", pd.DataFrame({"y": y, "x": x, "f": pd.Categorical(level)}), "poisson")
    columns = np.column_stack([np.ones(900), x, np.eye(60)[level, 1:]])
    means = np.exp(columns @ fit.coef.to_numpy())
    assert columns.T @ (y - means) == pytest.approx(0, abs=1e-3)
    assert fit.se.to_numpy() == pytest.approx(np.sqrt(np.diag(np.linalg.inv(columns.T * means @ columns))), rel=1e-6)
