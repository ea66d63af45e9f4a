"""Every registered family, alone and with each of its sub-models, through every call.

Nothing here names a family: the data are simulated by its traits, and values are held against its own density.
A sub-model is written once, so it runs with one family of each sort; with MIXSIFT_EVERY_CASE=1, with all of them.
"""

import functools
import os

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mixsift as ms
from mixsift.families.choice import FAMILIES
from mixsift.formulas.terms import OF_ZEROS

pytestmark = pytest.mark.slow
GROUPS, SIZE = 30, 20
EVERY = [(kind, part) for kind, family in FAMILIES.items() for part in ("", *family.sub_models)]


def sort_of(kind, part):
    family = FAMILIES[kind]
    return (part, family.discrete, family.gives_probabilities) if part else kind


CASES = (
    EVERY if os.environ.get("MIXSIFT_EVERY_CASE") else [*{sort_of(*each): each for each in EVERY[::-1]}.values()][::-1]
)
every_case = pytest.mark.parametrize(("kind", "part"), CASES)


def formula_of(kind, part, mean="x + (1 | g)"):
    return f"{'cbind(y, 8 - y)' if has_trials(kind, part) else 'y'} ~ {mean}" + f" + {part}(z)" * bool(part)


def has_trials(kind, part):
    """One trial can show neither extra zeros nor extra spread."""
    family = FAMILIES[kind]
    return family.gives_probabilities and not family.categorical and bool(part or "disp" in family.sub_models)


def rough_response(kind, part, eta, z, rng):
    y = plain_response(FAMILIES[kind], 8 if has_trials(kind, part) else 1, eta, z, rng)
    return y * (rng.random(len(y)) > np.where(z == "b", 0.4, 0.25)) if part in OF_ZEROS else y


def plain_response(family, trials, eta, z, rng):
    """A response of the right sort, from no family in particular."""
    latent = eta + rng.logistic(size=len(eta)) * np.where(z == "b", 1.0, 0.7)
    if family.categorical:
        return pd.Categorical(np.digitize(latent, [-0.7, 0.9]), ordered=True)
    if family.gives_probabilities:
        return rng.binomial(trials, special.expit(latent)) if trials > 1 else (latent > 0).astype(int)
    if family.special_case:
        return rng.binomial(5, special.expit(0.6 * eta - 0.3))
    if family.discrete:
        return rng.poisson(np.exp(1 + 0.6 * latent))
    if family.masses == (0,):
        return rng.gamma(2 * rng.poisson(np.exp(1.4 + 0.4 * eta)))
    if family.limit:
        return eta + rng.standard_t(3, len(eta)) * np.where(z == "b", 1.0, 0.7)
    y = special.expit(0.5 * latent - 1)
    return np.select([y < 0.1, y > 0.55], family.masses, y) if family.masses else y


@functools.cache
def study(kind, part):
    """Data simulated from a model of this family, and their fit."""
    rng, g = np.random.default_rng(5), np.arange(GROUPS).repeat(SIZE)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "z": rng.choice(["a", "b"], len(g))})
    data["y"] = rough_response(kind, part, 0.7 * data["x"] + rng.normal(size=GROUPS)[g], data["z"], rng)
    data["y"] = fitted(kind, part, data).simulate(seed=6)["sim_1"]
    return data, fitted(kind, part, data)


def fitted(kind, part, data, mean="x + (1 | g)", backend="laplace"):
    return ms.fit(formula_of(kind, part, mean), data, kind, backend=backend, reml=False)


def as_numbers(fit, drawn):
    """Simulated responses on the scale of `predict`: (rows, draws), for the last category if there are several."""
    if fit.likelihood.categorical:
        return (drawn == fit.predict().columns[-1]).to_numpy()
    return drawn.to_numpy(float) / fit.likelihood.observations[:, None]


def last_column(values):
    return np.asarray(values).reshape(len(values), -1)[:, -1]


@every_case
def test_the_likelihood_is_the_integral_of_the_density(kind, part):
    data, laplace = study(kind, part)
    fit = fitted(kind, part, data, backend=ms.Quadrature(points=11))
    family, eta = fit.likelihood, np.zeros((fit.likelihood.n_channels, len(data)))
    for each in fit.problem.predictors(fit.model):
        eta[each.channels] = fit.estimate.coef[each.coefficients] @ fit.problem.design.matrix(each.columns).T
    size = len(family.logits)
    grid = np.linspace(-5, 5, 601 if size == 1 else 61)
    points = np.stack(np.meshgrid(*[grid] * size)).reshape(size, -1).T
    shifts = np.pad(points * fit.random_sd.to_numpy(), ((0, 0), (0, len(eta) - size)))
    by_row = np.array([family.log_density(eta + shift[:, None], fit.estimate.extra) for shift in shifts])
    log_weights = stats.norm.logpdf(points).sum(axis=1, keepdims=True) + size * np.log(grid[1] - grid[0])
    integral = special.logsumexp(by_row.reshape(-1, GROUPS, SIZE).sum(axis=2) + log_weights, axis=0).sum()
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(integral, abs=0.01))
    assert laplace.loglik == pytest.approx(fit.loglik, abs=1)
    assert fit.n_params == len(fit.coef) + len(fit.estimate.extra) + len(fit.random_sd)


@every_case
def test_rows_of_a_search_are_their_lone_fits(kind, part):
    data, fit = study(kind, part)
    ranking = ms.select(fit.formula, data, kind, backend="laplace", n_jobs=1)
    assert fit.formula in set(ranking.table.formula)
    for row in ranking.table.itertuples():
        alone = ms.fit(row.formula, data, kind, backend="laplace", reml=False)
        assert (alone.loglik, alone.n_params) == (pytest.approx(row.loglik, abs=1e-3), row.n_params)
    pruned = ms.select(fit.formula, data, kind, backend="laplace", n_jobs=1, top=2)
    np.testing.assert_allclose(pruned.table.aic, ranking.table.aic[:2], atol=1e-3)


@every_case
def test_the_three_kinds_of_interval_agree(kind, part):
    fit = study(kind, part)[1]
    wald = fit.confint(df="normal")
    np.testing.assert_allclose(wald.loc[fit.coef.index].mean(axis=1), fit.coef, atol=1e-8)
    if fit.likelihood.rival_shapes:  # A likelihood that can have two peaks in its shape is far from quadratic there.
        wald = wald.drop(list(fit.likelihood.extra_names))
    width = wald["upper"] - wald["lower"]
    for method, tolerance in (("profile", 0.2), ("bootstrap", 0.5)):
        other = fit.confint(method=method, n=60).loc[wald.index, ["lower", "upper"]]
        assert other.sub(wald[["lower", "upper"]]).abs().max(axis=1).div(width).max() < tolerance


@pytest.mark.parametrize(("kind", "part"), [each for each in CASES if "reference" not in FAMILIES[each[0]].options])
def test_a_profile_limit_is_where_the_likelihood_has_fallen_enough(kind, part):
    data, fit = study(kind, part)
    for limit in fit.confint(method="profile", terms="x").loc["x", ["lower", "upper"]]:
        held = fitted(kind, part, data.assign(held=limit * data["x"]), "offset(held) + (1 | g)")
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.02)


@every_case
@pytest.mark.parametrize("groups", ["conditional", "population"])
def test_predictions_are_the_means_of_simulations(kind, part, groups):
    fit = study(kind, part)[1]
    drawn = as_numbers(fit, fit.simulate(400, groups=groups, seed=1))
    spread = drawn.std(axis=1) / np.sqrt(drawn.shape[1])
    errors = (drawn.mean(axis=1) - last_column(fit.predict(groups=groups)))[spread > 0] / spread[spread > 0]
    assert abs(errors.mean()) < 0.5
    assert errors.std() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(("kind", "part"), [each for each in CASES if not FAMILIES[each[0]].gives_probabilities])
def test_prediction_intervals_cover_new_responses(kind, part):
    data, fit = study(kind, part)
    band = fit.predict(data[::10], interval="prediction", level=0.8)
    drawn = fit.simulate(300, groups="conditional", seed=2)[::10]
    inside = drawn.ge(band["lower"], axis=0) & drawn.le(band["upper"], axis=0)
    strictly = drawn.gt(band["lower"], axis=0) & drawn.lt(band["upper"], axis=0)
    assert inside.mean(axis=None) > 0.78
    assert strictly.mean(axis=None) < 0.84


@every_case
def test_residuals_are_standard(kind, part):
    fit = study(kind, part)[1]
    assert stats.kstest(fit.residuals("quantile"), "norm").pvalue > 0.005
    assert last_column(fit.residuals("pearson")).std() == pytest.approx(1, abs=0.15)


@every_case
def test_units_and_row_order_change_nothing(kind, part):
    data, fit = study(kind, part)
    other = fitted(kind, part, data.assign(x=1e5 * data["x"] + 3e6).sample(frac=1, random_state=0))
    assert other.loglik == pytest.approx(fit.loglik, abs=1e-4)
    np.testing.assert_allclose(other.predict().sort_index(), fit.predict(), rtol=1e-3)
    np.testing.assert_allclose(other.anova()["p"], fit.anova()["p"], rtol=0.05)


@pytest.mark.parametrize(("kind", "part"), [each for each in CASES if not FAMILIES[each[0]].discrete])
@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_the_unit_of_a_response_only_scales_its_density_unless_it_is_bounded(kind, part, unit):
    data, fit = study(kind, part)
    if fit.likelihood.mean_link.support.back(20.0) <= 1:
        with pytest.raises(ms.MixsiftError, match="row"):
            fitted(kind, part, data.assign(y=data["y"] * 1e7))
        return
    other = fitted(kind, part, data.assign(y=data["y"] * unit))
    assert other.loglik + np.log(unit) * (data["y"] != 0).sum() == pytest.approx(fit.loglik, abs=1e-3)
    np.testing.assert_allclose(other.predict() / unit, fit.predict(), rtol=1e-3, atol=1e-5)


@every_case
def test_a_saved_fit_is_the_same_fit(kind, part, tmp_path):
    data, fit = study(kind, part)
    fit.save(tmp_path / "fit.mixsift")
    loaded = ms.load(tmp_path / "fit.mixsift")
    assert str(loaded.summary()) == str(fit.summary())
    np.testing.assert_allclose(loaded.predict(data[:9]), fit.predict()[:9])
