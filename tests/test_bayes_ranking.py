"""Ranking by LOO and WAIC, against ArviZ and against integrals worked out another way."""

from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import mixsift as ms
from mixsift.backends.bayes import fitter, psis

az = pytest.importorskip("arviz")
pytest.importorskip("nutpie")
bayes_agreement, bayes_calibration = (
    import_module(f"benchmarks.bayes_{name}") for name in ("agreement", "calibration")
)

QUICK = ms.PyMC(draws=300)


def deviance_by_arviz(fit):
    found = az.loo(fit.idata, pointwise=True, reff=1.0)
    return -2 * (found.elpd_loo if az.__version__ < "1" else found.elpd), found.pareto_k.to_numpy()


def logliks(fit):
    values = fit.idata.log_likelihood[fit.model.formula.response].to_numpy()
    return values.reshape(-1, values.shape[-1])


@pytest.fixture(scope="module")
def ranking():
    return ms.select("use ~ urban + livch + (1 | district)", ms.example("contraception"), "binomial", backend="pymc")


@pytest.fixture(scope="module")
def schools():
    rng, school, room = np.random.default_rng(2), np.arange(240) // 8, np.arange(240) // 4
    funding, x = rng.normal(size=30)[school], rng.normal(size=240)
    y = funding + x + rng.normal(size=30)[school] + rng.normal(0, 0.7, 60)[room] + rng.normal(size=240)
    passed = (y + rng.logistic(size=240) > 0).astype(int)
    return pd.DataFrame({"school": school, "room": room, "funding": funding, "x": x, "y": y, "passed": passed})


def test_the_table_has_criteria_and_diagnostics(ranking):
    table = ranking.table
    assert table.formula[0] == "use ~ urban + livch + (1 | district)"
    assert table.loo.is_monotonic_increasing
    assert (table.ess >= 400).all()
    assert (table.r_hat <= 1.01).all()
    assert (table.divergences <= 2).all()
    assert table.p_loo.iloc[-1] == pytest.approx(1, abs=0.15)
    assert "leave out one row" in str(ranking.summary())


def test_loo_is_that_of_the_lone_fit_and_of_arviz(ranking):
    row, data = ranking.table.iloc[0], ms.example("contraception")
    each = logliks(ranking.best)
    assert row.loo == pytest.approx(-2 * psis.pointwise(each)[psis.LOO].sum(), abs=1e-6)
    assert row.pareto_k == pytest.approx(psis.pointwise(each)[psis.PARETO_K].max())
    # The tail has 3 √draws values. R's loo and mixsift round that up and ArviZ 1 down, so compare at 1,600 draws.
    shorter = SimpleNamespace(idata=ranking.best.idata.isel(draw=slice(800)), model=ranking.best.model)
    assert deviance_by_arviz(shorter)[0] == pytest.approx(
        -2 * psis.pointwise(logliks(shorter))[psis.LOO].sum(), abs=1e-3
    )
    # Where a repeated draw straddles the start of the tail, ArviZ shortens the tail; R's loo and mixsift do not.
    untied = np.diff(np.sort(logliks(shorter), axis=0)[119:121], axis=0)[0] > 0
    ours = psis.pointwise(logliks(shorter))[psis.PARETO_K]
    assert untied.mean() > 0.5
    np.testing.assert_allclose(ours[untied], deviance_by_arviz(shorter)[1][untied], atol=1e-4)
    assert ms.fit(row.formula, data, backend="pymc").loo == pytest.approx(row.loo)
    assert ms.fit(row.formula, data, backend=ms.PyMC(seed=9)).loo == pytest.approx(row.loo, abs=2)
    waic = logsumexp(each, axis=0) - np.log(len(each)) - each.var(axis=0, ddof=1)
    assert row.waic == pytest.approx(-2 * waic.sum())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_differences_and_stacking_are_those_of_arviz(schools):
    ranking = ms.select(["y ~ x", "y ~ funding", "y ~ 1"], schools, backend=QUICK)
    theirs = az.compare(
        {fit.formula: fit.idata for fit in ranking}, **({} if az.__version__ < "1" else {"round_to": "none"})
    )
    theirs = theirs.loc[ranking.table.formula]
    np.testing.assert_allclose(ranking.table.stacking, theirs["weight"].astype(float), atol=0.01)
    np.testing.assert_allclose(ranking.table.delta_se, 2 * theirs["dse"].astype(float), rtol=0.01)
    np.testing.assert_allclose(ranking.table.se, 2 * theirs["se"].astype(float), rtol=0.01)


def test_a_searched_group_level_term_leaves_out_groups(schools):
    formula, keep = "y ~ x + funding + (1 | school)", ["x", "(1 | school)"]
    ranking = ms.select(formula, schools, backend=QUICK, keep=keep, criterion="waic")
    assert "leave out one school group" in ranking.method
    assert "funding" in ranking.best.formula
    assert ranking.table.delta[1] > 8
    kept = ms.select(formula, schools, backend=QUICK, keep=["funding", "(1 | school)"])
    assert "leave out one row" in kept.method


def test_nested_effects_are_integrated_out_exactly(schools):
    backend = ms.PyMC(draws=300, leave_out="school")
    fit = ms.fit("y ~ x + (1 + x | school) + (1 | room)", schools, backend=backend)
    draw, rows = fit.draws.iloc[7], schools[schools.school == 3]
    a, b, z = draw["sd(school|(Intercept))"], draw["sd(school|x)"], np.c_[np.ones(8), rows.x]
    r, room = draw["cor(school|(Intercept), x)"] * a * b, rows.room.to_numpy()
    covariance = z @ [[a * a, r], [r, b * b]] @ z.T + draw["sigma"] ** 2 * np.eye(8)
    covariance += draw["sd(room|(Intercept))"] ** 2 * (room[:, None] == room)
    expected = stats.multivariate_normal.logpdf(rows.y, z @ draw[["(Intercept)", "x"]], covariance)
    assert logliks(fit)[7, 3] == pytest.approx(expected)


def test_binary_groups_match_a_fine_grid(schools):
    fit = ms.fit("passed ~ x + (1 | school)", schools, backend=ms.PyMC(draws=300, leave_out="school"))
    (a, b, sd), grid = fit.draws.iloc[0], np.linspace(-8, 8, 801)
    chance = expit(a + b * schools.x.to_numpy() + sd * grid[:, None])
    by_group = stats.bernoulli.pmf(schools.passed, chance).reshape(801, 30, 8).prod(axis=2)
    np.testing.assert_allclose(logliks(fit)[0], np.log(0.02 * stats.norm.pdf(grid) @ by_group), atol=1e-3)


def test_effects_are_integrated_out_where_pareto_k_is_high():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"id": np.arange(150), "y": rng.poisson(np.exp(rng.normal(2, 1, 150)))})
    fit = ms.fit("y ~ (1 | id)", data, "poisson", backend=QUICK)
    assert "integrated out" in fit.note
    assert fit.diagnostics["pareto_k"] < 0.6
    assert fit.loo == pytest.approx(fit.aic, abs=2)
    assert deviance_by_arviz(fit)[0] == pytest.approx(fit.loo, abs=1e-3)


def test_an_integrated_row_is_predicted_from_the_rest_of_its_group():
    rng, pair = np.random.default_rng(4), np.arange(120) // 2
    y = 3 * rng.normal(size=60)[pair] + rng.normal(size=120)
    fit = ms.fit("y ~ (1 | pair)", {"y": y, "pair": pair}, backend=QUICK)
    mean, sigma, sd = fit.draws.iloc[0]
    share, partner = sd**2 / (sd**2 + sigma**2), y.reshape(-1, 2)[:, ::-1].ravel()
    expected = stats.norm.logpdf(y, mean + share * (partner - mean), sigma * np.sqrt(1 + share))
    np.testing.assert_allclose(logliks(fit)[0], expected)


def test_a_frequency_weight_is_that_many_rows():
    data = ms.example("contraception")
    counted = data.groupby(["use", "urban"], observed=True).size().rename("n").reset_index()
    weighted = ms.fit("use ~ urban", counted, backend="pymc", weights="n")
    assert weighted.loo == pytest.approx(ms.fit("use ~ urban", data, backend="pymc").loo, abs=0.5)


def test_screen_samples_the_best_by_aic(ranking):
    formula, data = "use ~ urban + livch + (1 | district)", ms.example("contraception")
    screened = ms.select(formula, data, "binomial", backend="pymc", screen=2)
    assert set(screened.table.formula) == set(ms.select(formula, data, "binomial").table.formula[:2])
    assert (screened.n_fitted, screened.n_candidates) == (2, 8)
    assert screened.table.loo[0] == pytest.approx(ranking.table.loo[0])
    assert "best 2 by AIC" in str(screened.summary())
    with pytest.raises(ms.MixsiftError, match="top="):
        ms.select(formula, data, "binomial", screen=2)


def test_a_candidate_that_falls_short_is_sampled_again_and_then_failed(schools, monkeypatch):
    sizes, run = [], fitter.sample_target

    def sticking(target, asked):
        found = run(target, asked)
        if target.n_coefficients == 2:
            sizes.append(asked.draws)
            found.coef[:, 0].sort()
        return found

    monkeypatch.setattr(fitter, "sample_target", sticking)
    table = ms.select("y ~ x", schools, backend=QUICK).table
    assert sizes == [300, 600, 1200]
    assert list(table.status) == ["ok", "failed"]
    assert "bulk ESS" in table.note[1]
    assert table.stacking[0] == 1


def test_threads_give_the_same_table(schools):
    one, two = (ms.select("passed ~ x + (1 | school)", schools, backend=QUICK, n_jobs=each).table for each in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)


def test_a_row_with_a_high_pareto_k_is_refitted():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.r_[rng.normal(size=24), 9], "y": np.r_[rng.normal(size=24), 5]})
    priors = {"(Intercept)": "normal(0, 3)", "x": "normal(0, 3)", "sigma": "half_normal(3)"}
    rough, fit = (ms.fit("y ~ x", data, backend=ms.PyMC(priors=priors, refits=each)) for each in (0, 5))
    a, b, sigma = ms.fit("y ~ x", data[:24], backend=ms.PyMC(priors=priors, draws=4000)).draws.to_numpy().T
    expected = np.log(stats.norm.pdf(5, a + 9 * b, sigma).mean())
    assert rough.diagnostics["pareto_k"] > 0.7 > fit.diagnostics["pareto_k"]
    assert fit.estimate.columns["_loo"][24] == pytest.approx(expected, abs=0.25)
    assert abs(rough.estimate.columns["_loo"][24] - expected) > 0.25
    assert "refit for 1 row" in fit.note


def test_groups_agree_with_refits_and_only_contenders_are_refitted():
    data = bayes_agreement.ten_groups()
    fit, table = bayes_agreement.by_groups(data)
    assert "refit" in fit.note
    assert (abs(table.ours - table.refitted) < 4 * np.sqrt(2) * table.error + 0.02).all()
    ranking = ms.select(["y ~ level + (1 | g)", "y ~ level"], data, backend=fit.backend).table
    assert ranking.loo[0] == pytest.approx(fit.loo)
    assert "refit" not in ranking.note[1]
    assert "may flatter" in ranking.note[1]


def test_effects_in_two_predictors_match_a_fine_grid():
    data = bayes_calibration.simulated("zero-inflated", np.random.default_rng(1))[0]
    backend = ms.PyMC(draws=200, leave_out="g", refits=0, priors={"sd": "gamma(8, 10)"})
    fit = ms.fit("y ~ (1 | g) + zi(1 + (1 | g))", data, "poisson", backend=backend)
    (a, b, sd, zi_sd), grid = fit.draws.iloc[0], np.linspace(-7, 7, 141)
    counts = stats.poisson.pmf(data.y.to_numpy(), np.exp(a + sd * grid[:, None, None]))
    zero, weights = expit(b + zi_sd * grid[:, None]), 0.1 * stats.norm.pdf(grid)
    by_group = ((1 - zero) * counts + zero * (data.y == 0).to_numpy()).reshape(141, 141, 8, 10).prod(axis=2)
    np.testing.assert_allclose(logliks(fit)[0], np.log(np.einsum("a,b,abg->g", weights, weights, by_group)), atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gaussian", "binary", "zero-inflated"])
def test_a_slice_of_the_calibration(name):
    table = bayes_calibration.ranks(name, 16, draws=100)
    assert len(table) >= 14
    assert bayes_calibration.uniformity(table, bins=2).min() > 0.001
    assert ((table < 5) | (table > 94)).to_numpy().mean() < 0.22
