"""Posteriors under `repeated()` and `se()`, against densities worked out with dense matrices and on a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixsift as ms
from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.subjects import units_of
from mixsift.covariances.residual import RESIDUALS

az, pm, pytensor = (pytest.importorskip(name) for name in ("arviz", "pymc", "pytensor"))
pytest.importorskip("nutpie")

SLEEP = ms.example("sleepstudy")
VISITS = SLEEP[SLEEP.Days.isin([0, 1, 3, 7])].sample(frac=0.85, random_state=0).reset_index(drop=True)


def dense(value, sds):
    """The rows' covariance."""
    days, subjects = VISITS.Days.to_numpy(), VISITS.Subject.to_numpy()
    at = np.searchsorted([0, 1, 3, 7], days)
    within = value[np.ix_(at, at)] if np.ndim(value) == 2 else np.exp(-np.abs(days[:, None] - days) / value)
    return within * np.outer(sds, sds) * (subjects[:, None] == subjects)


@pytest.mark.parametrize("kind", RESIDUALS)
def test_the_pymc_model_has_the_structure_and_its_density(kind):
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        model = ms.pymc_model(f'Reaction ~ Days + repeated(Days | Subject, "{kind}")', VISITS)
        wanted = ["(Intercept)", "Days", "sigma", "range" if kind == "exp" else "residual matrix"]
        outputs = [*model.replace_rvs_by_values([model[name] for name in wanted]), model.datalogp]
        start, rng = model.initial_point(), np.random.default_rng(0)
        point = [start[each.name] + rng.normal(0, 0.8, start[each.name].shape) for each in model.value_vars]
        a, b, sigma, value, height = pytensor.function(model.value_vars, outputs)(*point)
    covariance = dense(value, np.full(len(VISITS), sigma))
    assert height == pytest.approx(stats.multivariate_normal.logpdf(VISITS.Reaction, a + b * VISITS.Days, covariance))
    structure = RESIDUALS[kind][0](np.array([0.0, 1, 3, 7]), RESIDUALS[kind][1])
    np.testing.assert_allclose(structure.value(structure.parameters(value)), value, atol=1e-9)
    assert sum(map(np.size, point)) == 3 + structure.n_params


def test_a_subject_and_a_row_have_their_exact_densities():
    fit = ms.fit('Reaction ~ Days + (1 | Subject) + disp(Days) + repeated(Days | Subject, "ar1")', VISITS)
    value = 0.4 ** np.abs(np.subtract.outer(range(4), range(4)))
    coef, effects = np.array([[250.0, 10, 3, 0.1]]), np.ones((1, 18))
    draws = Draws(coef, np.empty((1, 0)), (np.full((1, 1, 1), 20.0),), effects, {}, value[None])
    subjects, misses = VISITS.Subject.to_numpy(), (VISITS.Reaction - 250 - 10 * VISITS.Days).to_numpy()
    covariance = dense(value, np.exp(3 + 0.1 * VISITS.Days)) + 400 * (subjects[:, None] == subjects)

    def density(rows):
        return stats.multivariate_normal.logpdf(misses[rows], cov=covariance[np.ix_(rows, rows)])

    by_row, by_subject = (units_of(fit.problem, fit.model, each).logliks(draws, [])[0] for each in ((), ("Subject",)))
    every = np.arange(len(VISITS))
    np.testing.assert_allclose(by_row, [density(every) - density(np.delete(every, at)) for at in every])
    np.testing.assert_allclose(by_subject, [density(every[subjects == each]) for each in sorted(set(subjects))])


def test_a_meta_analysis_has_the_posterior_of_a_grid():
    schools = pd.DataFrame({"y": [28, 8, -3, 7, -1, 1, 18, 12], "error": [15, 10, 16, 11, 9, 11, 10, 18]})  # Rubin 1981
    backend = ms.PyMC(priors={"(Intercept)": "normal(0, 20)", "sd": "half_normal(10)"})
    fit = ms.fit("y ~ (1 | school) + se(error)", schools.assign(school=range(8)), backend=backend)
    mean, sd = np.meshgrid(np.linspace(-30, 45, 151), np.linspace(0.125, 49.875, 200))
    each = stats.norm.pdf(schools.y.to_numpy(), mean[..., None], np.hypot(sd[..., None], schools.error.to_numpy()))
    weights = each.prod(axis=-1) * stats.norm.pdf(mean, 0, 20) * stats.norm.pdf(sd, 0, 10)
    assert list(fit.draws) == ["(Intercept)", "sd(school|(Intercept))"]
    np.testing.assert_allclose(fit.draws.mean(), [np.average(x, weights=weights) for x in (mean, sd)], atol=0.4)
    assert fit.loo == pytest.approx(
        2 * np.log((weights[..., None] / each).sum(axis=(0, 1)) / weights.sum()).sum(), abs=0.5
    )
