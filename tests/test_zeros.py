"""`zi()` and `hurdle()`: their likelihoods, their place in a search, and predictions of each part."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mixsift as ms


@pytest.fixture(scope="module")
def data():
    rng, g = np.random.default_rng(3), np.arange(25).repeat(12)
    found = pd.DataFrame({"g": g, "x": rng.normal(size=300), "w": rng.normal(size=300), "z": ["a", "b"] * 150})
    mean = np.exp(0.9 + 0.4 * found.x + rng.normal(0, 0.4, 25)[g])
    kept = rng.random(300) > np.where(found.z == "a", 0.15, 0.45)
    return found.assign(y=rng.poisson(mean) * kept, amount=rng.gamma(3, mean) * kept, plain=rng.binomial(6, 0.3, 300))


def test_the_likelihoods_are_the_textbook_ones(data):
    for part in ("zi", "hurdle"):
        fit = ms.fit(f"y ~ x + {part}(z)", data, "poisson")
        mean = np.exp(fit.coef["(Intercept)"] + fit.coef["x"] * data.x)
        zero = special.expit(fit.coef[f"{part}:(Intercept)"] + fit.coef[f"{part}:zb"] * (data.z == "b"))
        share = 1 if part == "zi" else -np.expm1(-mean)
        chance = stats.poisson.pmf(data.y, mean) * ((part == "zi") | (data.y > 0)) / share
        assert fit.loglik == pytest.approx(np.log(zero * (data.y == 0) + (1 - zero) * chance).sum())
        np.testing.assert_allclose(fit.predict(part=part), zero)
        np.testing.assert_allclose(fit.predict(part="mean"), mean / share)
        np.testing.assert_allclose(fit.predict(), (1 - zero) * mean / share)


def test_a_hurdle_is_two_separate_models(data):
    fit = ms.fit("amount ~ x + hurdle(z)", data, "gamma")
    zeros = ms.fit("none ~ z", data.assign(none=data.amount == 0))
    assert fit.loglik == pytest.approx(zeros.loglik + ms.fit("amount ~ x", data[data.amount > 0], "gamma").loglik)
    for scale in ("response", "link"):
        ours, theirs = (
            fit.marginal_means("z", part="hurdle", scale=scale, df="normal"),
            zeros.marginal_means("z", scale=scale),
        )
        np.testing.assert_allclose(*(each[["estimate", "se", "lower", "upper"]] for each in (ours, theirs)), rtol=1e-3)


def test_a_sub_model_of_zeros_is_absent_or_has_its_intercept():
    found = {str(each).removeprefix("y ~ 1") for each in ms.candidates("y ~ 1 + zi(a + (1 | g))")}
    assert found == {"", " + zi(1)", " + zi(a)", " + zi(1 + (1 | g))", " + zi(a + (1 | g))"}
    assert [str(each) for each in ms.candidates("y ~ hurdle(a)", keep=["hurdle(1)"], max_terms=0)] == [
        "y ~ 1 + hurdle(1)"
    ]


@pytest.mark.parametrize(("response", "part"), [("y", "zi"), ("y", "hurdle"), ("plain", "hurdle")])
def test_pruning_finds_the_best(data, response, part):
    options = {"family": "poisson", "backend": "laplace", "n_jobs": 1}
    formula = f"{response} ~ x + w + (1 | g) + {part}(z + w)"
    whole = ms.select(formula, data, **options).table
    assert len(whole) == 40
    np.testing.assert_allclose(ms.select(formula, data, top=7, **options).table.aic, whole.aic[:7], atol=1e-3)


def test_zeros_keep_the_hurdle_in_every_candidate_that_needs_it(data):
    table = ms.select("amount ~ x + hurdle(z)", data, ["gamma", "lognormal"], n_jobs=1).table
    assert (len(table), table.formula.str.contains("hurdle").all(), table.family.iloc[0]) == (8, True, "gamma")


def test_inflation_that_vanishes_says_so(data):
    fit, plain = (ms.fit(f"plain ~ x{more}", data, "poisson") for more in (" + zi(1)", ""))
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-6)
    assert fit.status != "ok"
    assert "no zero-inflation is left" in fit.note
    assert fit.se["x"] == pytest.approx(plain.se["x"], rel=1e-3)


def test_a_mean_that_no_row_above_zero_fixes_has_no_estimate(data):
    fit = ms.fit("y ~ z + x + hurdle(1)", data.assign(y=data.y * (data.z == "a")), "poisson")
    assert (fit.status, np.isnan(fit.se["zb"])) == ("separated", True)


def test_only_inflation_is_tested_against_its_absence(data):
    plain, inflated, hurdle = (ms.fit(f"y ~ x{more}", data, "poisson") for more in ("", " + zi(1)", " + hurdle(1)"))
    assert ms.compare(plain, inflated).distribution.iloc[1] == "0.5 chi2(0) + 0.5 chi2(1)"
    with pytest.raises(ms.MixsiftError, match="only one of them has hurdle"):
        ms.compare(plain, hurdle)


def test_truncated_counts_are_drawn_even_where_zeros_are_nearly_certain(data):
    family = ms.fit("y ~ hurdle(1)", data, "negbin").likelihood
    eta, extra = np.array([[-3.0], [-40.0]]).repeat(20_000, axis=1), np.array([0.01])
    drawn = family.sample(eta, extra, np.random.default_rng(0))
    assert drawn.min() == 1
    assert drawn.mean() == pytest.approx(family.mean(eta[:, :1], extra)[0, 0], rel=0.03)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ zi(1) + hurdle(1)", "poisson", "at most one"),
        ("amount ~ x", "gamma", r"is 0 in row \d+\. Add hurdle\(1\).*tweedie"),
        ("amount ~ x", "beta", r"must be a proportion.*row \d+"),
        ("amount ~ x", "poisson", r"row \d+.*tweedie"),
        ("x ~ w", "tweedie", r"row \d+.*gaussian"),
        ("I(y / 99) ~ x", "beta", r"row \d+.*ordbeta"),
        ("y ~ x", "nbinom2", "use 'negbin'"),
        ("y ~ x", "truncated_poisson", r"use 'poisson', with \+ hurdle\(1\)"),
        ("I(y > 0) ~ zi(1)", "binomial", r"no parameter for zi\(\)"),
        ("I(y > 0) ~ x", "betabinomial", "one trial"),
    ],
)
def test_refusals_name_the_remedy(data, formula, family, message):
    with pytest.raises(ms.MixsiftError, match=message):
        ms.fit(formula, data, family)


def test_a_density_is_not_ranked_against_one_with_a_mass_at_zero(data):
    with pytest.raises(ms.MixsiftError, match="a mass at 0"):
        ms.select("amount ~ x", data, ["gaussian", "tweedie"])


def test_a_fit_that_falls_into_a_split_mode_fails():
    rng, g = np.random.default_rng(9), np.arange(30).repeat(6)
    x = rng.normal(size=180)
    wild = pd.DataFrame({"g": g, "x": x, "y": x + 1.5 * rng.normal(size=30)[g] + rng.standard_t(1.5, 180)})
    with pytest.raises(ms.MixsiftError, match="two modes"):
        ms.fit("y ~ x + (1 | g)", wild, "student", backend="laplace")
