"""Single fits against R, and the properties that every fit must have."""

import numpy as np
import pandas as pd
import pytest

import mixsift as ms
from mixsift.backends.likelihood import elimination
from mixsift.backends.likelihood.fitter import LikelihoodFitter
from mixsift.backends.likelihood.workbench import Workbench

SLOPES = "use ~ age + urban + (urban | district)"
RATING = "rating ~ temp + contact + (1 | judge)"
SEIZURES = "y ~ trt + period + offset(log(base)) + (1 | subject)"
# The same formulas in lme4::lmer (gaussian), ordinal::clmm (ordinal) and glmmTMB (the rest):
# logLik(m), and one row of coef(summary(m)).
FROM_R = [
    ("sleepstudy", "Reaction ~ Days + (Days | Subject)", "gaussian", {}, (-871.81414, "Days", 10.4673, 1.54579)),
    (
        "sleepstudy",
        "Reaction ~ Days + (Days || Subject)",
        "gaussian",
        {"reml": False},
        (-876.00163, "Days", 10.4673, 1.51931),
    ),
    ("contraception", SLOPES, "binomial(logit)", {}, (-1242.01329, "urbanY", 0.741592, 0.168831)),
    ("contraception", SLOPES, "binomial(probit)", {}, (-1241.66844, "urbanY", 0.455141, 0.104501)),
    ("contraception", SLOPES, "binomial(cloglog)", {}, (-1241.78429, "urbanY", 0.572549, 0.128596)),
    (
        "contraception",
        "use ~ age + urban + (1 | district) + (1 | livch)",
        "binomial",
        {},
        (-1215.14625, "urbanY", 0.728335, 0.119391),
    ),
    ("contraception", "use ~ age + (1 | district/urban)", "binomial", {}, (-1251.12360, "age", 0.00953699, 0.00551978)),
    ("wine", RATING, "ordinal", {}, (-81.56541, "tempwarm", 3.063, 0.595379)),
    ("wine", RATING, "ordinal(probit)", {"backend": ms.Quadrature(15)}, (-80.93129, "tempwarm", 1.79987, 0.326913)),
    ("epilepsy", SEIZURES, "poisson", {}, (-667.45796, "period", -0.0591964, 0.0202954)),
    ("epilepsy", SEIZURES, "negbin", {}, (-626.35915, "period", -0.0546071, 0.0333054)),
    ("epilepsy", SEIZURES, "negbin1", {}, (-636.39699, "period", -0.0544758, 0.0295075)),
    ("epilepsy", SEIZURES, "genpoisson", {}, (-635.89324, "period", -0.0533585, 0.0298155)),
]


@pytest.mark.parametrize(("example", "formula", "family", "options", "expected"), FROM_R)
def test_agrees_with_r(example, formula, family, options, expected):
    loglik, name, coef, se = expected
    fit = ms.fit(formula, ms.example(example), family, **{"backend": "laplace"} | options)
    assert fit.loglik == pytest.approx(loglik, abs=2e-4)
    assert fit.coef[name] == pytest.approx(coef, abs=2e-3 * se)
    assert fit.se[name] == pytest.approx(se, rel=2e-3)


def simulated(family, seed=0, n=400):
    rng = np.random.default_rng(seed)
    g, h, x = rng.integers(25, size=n), rng.integers(8, size=n), rng.normal(size=n)
    eta = 0.5 * x + rng.normal(size=25)[g] * 0.7 + rng.normal(size=25)[g] * 0.4 * x + rng.normal(size=8)[h] * 0.5
    latent = eta + rng.logistic(size=n)
    y = {"gaussian": latent, "binomial": 1 * (latent > 0)}.get(family.partition("(")[0], np.digitize(latent, [-1, 1]))
    if "poisson" in family or "negbin" in family:
        y = rng.poisson(np.exp(eta + 1) * rng.gamma(3, 1 / 3, n))
    return pd.DataFrame({"y": y, "x": x, "z": rng.normal(size=n), "g": g, "h": h, "w": rng.integers(4, size=n)})


FAMILIES = ["binomial(probit)", "ordinal(cloglog)", "multinomial", "poisson", "negbin", "negbin1", "genpoisson"]


@pytest.mark.parametrize("family", ["gaussian", *FAMILIES])
@pytest.mark.parametrize(("bars", "points"), [("(x | g)", 1), ("(x | g)", 3), ("(x | g) + (x || h)", 1)])
def test_gradients_are_exact(family, bars, points):
    fit = ms.fit(f"y ~ x + {bars}", simulated(family), family, backend="laplace")
    surface = LikelihoodFitter(Workbench(fit.problem), points).surface(fit.model)
    x = surface.pack(fit.estimate) + np.random.default_rng(1).normal(0, 0.1, len(surface.owner))
    steps = 1e-5 * np.eye(len(x))
    differences = (surface.evaluate(x + steps)[0] - surface.evaluate(x - steps)[0]) / 2e-5
    np.testing.assert_allclose(surface.evaluate([x])[1][0], differences, atol=2e-6, rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_frequency_weights_equal_expanded_rows(family):
    data, formula = simulated(family), "y ~ x + (1 | g)"
    weighted, expanded = (
        ms.fit(formula, data, family, weights="w"),
        ms.fit(formula, data.loc[data.index.repeat(data.w)], family),
    )
    for name in ("loglik", "aicc", "bic", "hqic", "coef", "se", "random_sd"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(expanded, name), atol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "ordinal", "negbin"])
def test_units_and_row_order_do_not_matter(family):
    data, formula = simulated(family), "y ~ x + z + (1 + x | g)"
    moved = data.assign(x=data.x * 1e-7, z=data.z * 1e3 + 1.7e9).sample(frac=1, random_state=0)
    first, second = (ms.fit(formula, each, family, backend="laplace", reml=False) for each in (data, moved))
    assert second.loglik == pytest.approx(first.loglik, abs=1e-6)
    np.testing.assert_allclose(second.se[["x", "z"]] * [1e-7, 1e3], first.se[["x", "z"]], rtol=1e-4)


def test_joined_logits_do_not_depend_on_the_reference():
    data = simulated("multinomial")
    first, last = (
        ms.fit("y ~ x + (1 | g)", data, "multinomial", backend="laplace", correlated_logits=True, reference=level)
        for level in (0, 2)
    )
    assert first.loglik == pytest.approx(last.loglik, abs=1e-5)
    assert last.coef["0:x"] == pytest.approx(-first.coef["2:x"], abs=1e-3)


def test_the_nominal_injection_model_recovers_its_generating_values():
    rng = np.random.default_rng(3)
    site, race = rng.integers(80, size=16_000), rng.integers(2, size=16_000)
    truth, sds = np.array([[-0.08, 0.96, -0.3], [-0.9, 1.4, -0.6]]), np.sqrt([[0.37, 0.06], [0.8, 0.15]])
    effects = rng.normal(size=(80, 2, 2)) * sds
    eta = (
        np.column_stack([site >= 0, site < 32, race]) @ truth.T
        + effects[site, :, 0]
        + effects[site, :, 1] * race[:, None]
    )
    y = np.argmax(np.column_stack([0 * site, eta]) + rng.gumbel(size=(16_000, 3)), axis=1)
    data = {"y": y, "region": 1 * (site < 32), "race": race, "site": site}
    fit = ms.fit("y ~ region + race + (1 + race | site)", data, "multinomial")
    assert (np.abs(fit.coef - truth.ravel()) < 2.5 * fit.se).all()
    np.testing.assert_allclose(fit.random_sd, sds.ravel(), atol=0.15)


def small_clusters():
    rng, person, time = np.random.default_rng(0), np.repeat(np.arange(300), 5), np.tile(np.arange(5.0), 300)
    latent = -0.5 * time + 3.5 * rng.normal(size=300)[person] + rng.logistic(size=1500)
    return pd.DataFrame({"outcome": 1 * (latent > 0), "time": time, "person": person})


def integrated_on_a_grid(fit, data):
    z = np.linspace(-8, 8, 1601)
    eta = (fit.coef.iloc[0] + fit.coef["time"] * data.time.to_numpy())[:, None] + fit.random_sd.iloc[0] * z
    by_person = (data.outcome.to_numpy()[:, None] * eta - np.logaddexp(0, eta)).reshape(300, 5, -1).sum(axis=1)
    return np.log(np.exp(by_person - z**2 / 2).sum(axis=1) * 0.01 / np.sqrt(2 * np.pi)).sum()


def test_the_default_uses_quadrature_only_where_it_matters():
    fit = ms.fit("outcome ~ time + (1 | person)", small_clusters())
    assert "quadrature" in fit.method
    assert fit.loglik == pytest.approx(integrated_on_a_grid(fit, small_clusters()), abs=0.03)
    assert abs(ms.fit(fit.formula, small_clusters(), backend="laplace").loglik - fit.loglik) > 1
    assert "Laplace" in ms.fit("heavy ~ race + (1 | site)", ms.example("inject")).method


@pytest.mark.parametrize("family", ["binomial", "binomial(probit)", "binomial(cloglog)", "poisson", "negbin1"])
def test_a_level_without_events_is_separated_at_its_limit(family):
    data = simulated(family).assign(rare=lambda frame: frame.index < 30)
    data.loc[data.rare, "y"] = 0
    fit = ms.fit("y ~ x + rare + (1 | g)", data, family, backend="laplace")
    limit = ms.fit("y ~ x + (1 | g)", data[~data.rare], family, backend="laplace")
    assert (fit.status, fit.note.endswith("for rare")) == ("separated", True)
    assert fit.loglik == pytest.approx(limit.loglik, abs=1e-5)
    np.testing.assert_allclose(fit.se, [*limit.se, np.nan], rtol=1e-3)


@pytest.mark.parametrize(("family", "dispersion"), [("negbin", np.inf), ("negbin1", 0), ("genpoisson", 1)])
def test_underdispersed_counts_stop_at_the_poisson_limit(family, dispersion):
    data = simulated("gaussian").assign(y=np.random.default_rng(0).binomial(8, 0.5, 400))
    fit = ms.fit("y ~ x", data, family)
    assert (fit.status, fit.dispersion, "Poisson limit" in fit.note) == ("singular", dispersion, True)
    assert fit.loglik == pytest.approx(ms.fit("y ~ x", data, "poisson").loglik, abs=1e-7)


def test_a_zero_variance_is_reached_and_flagged():
    data = pd.DataFrame({"y": np.tile([0.5, 1.5, 3.5], 6), "g": np.repeat(range(6), 3)})
    fit = ms.fit("y ~ 1 + (1 | g)", data)
    assert (fit.status, fit.singular, fit.random_sd.iloc[0]) == ("singular", True, 0)


def test_a_residual_far_below_the_group_effects_keeps_its_digits():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 5)
    data = pd.DataFrame({"y": rng.normal(size=30)[g] + 1e-5 * rng.normal(size=150), "g": g})
    within = np.sqrt(((data.y - data.groupby("g").y.transform("mean")) ** 2).sum() / 120)
    assert ms.fit("y ~ 1 + (1 | g)", data).sigma == pytest.approx(within, rel=1e-3)


def test_aliased_columns_are_dropped_and_named():
    fit = ms.fit("y ~ x + z + I(x - 2 * z)", simulated("gaussian"))
    assert (fit.aliased, fit.n_params) == (["I(x - 2 * z)"], 4)


def test_a_sparse_order_gives_the_same_fit_with_a_smaller_dense_block(monkeypatch):
    rng = np.random.default_rng(0)
    pupil = np.repeat(np.arange(3000), 3)
    teacher = pupil // 4 + rng.integers(3, size=len(pupil))
    y = rng.normal(size=3000)[pupil] + rng.normal(size=760)[teacher] + rng.normal(size=len(pupil))
    data, fits = {"y": y, "pupil": pupil, "teacher": teacher}, []
    for small_tail in (10**6, 10):
        monkeypatch.setattr(elimination, "_SMALL_TAIL", small_tail)
        fits.append(ms.fit("y ~ 1 + (1 | pupil) + (1 | teacher)", data))
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=1e-7)
    assert LikelihoodFitter(Workbench(fits[1].problem)).surface(fits[1].model).kernel.system.arguments[1] < 50


def test_a_crossed_model_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("mixsift.limits.available_memory", lambda: 3 * 10**8)
    rng = np.random.default_rng(0)
    data = {
        "y": rng.normal(size=300_000),
        "a": rng.integers(40_000, size=300_000),
        "b": rng.integers(30_000, size=300_000),
    }
    with pytest.raises(ms.MixsiftError, match=r"crossed levels needs about .* GB"):
        ms.fit("y ~ 1 + (1 | a) + (1 | b)", data)
