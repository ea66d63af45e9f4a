"""Each family's mean, variance, draws and tails against its own likelihood, and the residuals built on them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_families import CASES, NAMES, every_outcome

import mixsift as ms

WINE, EPILEPSY = ms.example("wine"), ms.example("epilepsy")


@pytest.mark.parametrize("case", [each for each in CASES if NAMES[each[0]].discrete], ids=str)
@pytest.mark.parametrize("at_limit", [False, True])
def test_moments_tails_and_draws_follow_from_the_likelihood(case, at_limit):
    family, phi = every_outcome(*case)
    extra = family.to_extra(phi * 0 if at_limit and any(each.boundary for each in family.extras) else phi)
    eta = 0.3 * np.arange(family.n_channels)[:, None] / family.n_channels + np.zeros(len(family.y))
    eta[: len(family.logits)] += 0.6
    chances = np.exp(family.log_density(eta, extra))
    mean = family.observed @ chances
    np.testing.assert_allclose(family.mean(eta, extra)[:, 0], mean)
    np.testing.assert_allclose(family.variance(eta, extra)[:, 0], family.observed**2 @ chances - mean**2)
    below, above = family.tails(eta, extra)
    np.testing.assert_allclose(below, chances.cumsum() - chances, atol=1e-8)
    np.testing.assert_allclose(above, 1 - chances.cumsum(), atol=1e-8)
    rows = np.zeros(40_000, int)
    draws = family.on_rows(rows).sample(eta[:, rows], extra, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(draws, minlength=len(chances)) / len(rows), chances, atol=0.01)


@pytest.mark.parametrize("family", ["gaussian", "binomial(probit)", "ordinal", "multinomial", "negbin", "genpoisson"])
def test_residuals_are_standard_under_the_model(family):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.normal(size=3000)})
    data["y"] = rng.negative_binomial(2, 1 / (1 + np.exp(0.5 * data["x"])))
    data["y"] = data["y"].clip(upper={"binomial(probit)": 1, "ordinal": 3, "multinomial": 2}.get(family))
    data["y"] = ms.fit("y ~ x", data, family).simulate(seed=4)["sim_1"]
    fit = ms.fit("y ~ x", data, family)
    assert stats.kstest(fit.residuals("quantile"), "norm").pvalue > 0.01
    np.testing.assert_allclose(fit.residuals("pearson").std(), 1, atol=0.06)
    np.testing.assert_allclose(fit.residuals().mean(), 0, atol=0.03)


def test_an_outlier_keeps_a_finite_quantile_residual():
    data = EPILEPSY.assign(y=np.r_[200, EPILEPSY["y"].iloc[1:]])
    assert 20 < ms.fit("y ~ trt", data, "poisson").residuals("quantile").iloc[0] < 38


def test_simulated_groups_are_new_unless_they_are_kept():
    fit = ms.fit("Reaction ~ Days + (1 | Subject)", ms.example("sleepstudy"))
    total = fit.sigma**2 + fit.random_sd.iloc[0] ** 2
    assert fit.simulate(300, seed=1).var(axis=1).mean() == pytest.approx(total, rel=0.05)
    kept = fit.simulate(300, seed=1, groups="conditional")
    assert kept.sub(fit.predict(), axis=0).pow(2).mean(axis=None) == pytest.approx(fit.sigma**2, rel=0.03)
    pd.testing.assert_frame_equal(kept, fit.simulate(300, seed=1, groups="conditional"))


def test_simulated_responses_have_the_form_of_the_data():
    counted = WINE.groupby(["temp", "rating"], observed=True).size().reset_index(name="n")
    drawn = ms.fit("rating ~ temp", counted, weights="n").simulate(seed=0)["sim_1"]
    assert drawn.index.value_counts().sort_index().tolist() == counted["n"].tolist()
    assert drawn.cat.ordered
    data = {"y": ["a"] * 190 + ["b"] * 10}
    assert (ms.fit("y ~ 1", data, event="a").simulate(seed=0)["sim_1"] == "a").mean() > 0.85
    shares = ms.fit("p ~ 1", {"p": [0.25, 0.5, 0.75] * 9}, "binomial", weights=[4] * 27).simulate(seed=0)["sim_1"]
    assert {0.5} < set(shares) <= {0, 0.25, 0.5, 0.75, 1}
