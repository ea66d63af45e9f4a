import numpy as np
import pandas as pd
import pytest

import mixsift as ms


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(3), 160
    g, h = np.arange(n) % 10, random.integers(6, size=n)
    x, time = random.normal(size=n), random.uniform(1, 3, n)
    latent = 0.8 * x + random.logistic(size=n)
    frame = {
        "x": x,
        "year": 2000 + random.normal(size=n) / 100,
        "f": random.choice(list("abc"), n),
        "g": g,
        "h": h,
        "time": time,
        "w": random.integers(1, 4, n),
        "normal": 1e3 * (x + random.normal(size=10)[g] + random.normal(size=6)[h] + random.normal(size=n)),
        "event": latent > 0,
        "rare": (latent > 0) & (np.arange(n) < 12),
        "hits": random.binomial(5, 1 / (1 + np.exp(-x))),
        "grade": np.digitize(latent, [-1, 0, 1.5]),
        "spread": random.negative_binomial(2, 2 / (2 + time * np.exp(0.4 * x))),
        "tight": random.binomial(4, 0.6, n),
    }
    return pd.DataFrame(frame)


SEARCHES = [
    ("normal ~ x*f + year", "gaussian", {"weights": "time"}),
    ("normal ~ x + (1 + x | g)", "gaussian", {}),
    ("normal ~ 0 + x + (1 + x || g)", "gaussian", {"weights": "time"}),
    ("normal ~ x + (1 | g) + (1 | h)", "gaussian", {}),
    ("normal ~ x + (1 | h/f)", "gaussian", {}),
    ("event ~ x + f + year", "binomial(*)", {"weights": "w"}),
    ("event ~ x + rare", "binomial(*)", {}),
    ("cbind(hits, 5 - hits) ~ 0 + x + time", "binomial(*)", {}),
    ("grade ~ x + year", ["ordinal(*)", "multinomial"], {"criterion": "bic"}),
    ("grade ~ x + offset(log(time))", "ordinal", {"weights": "w"}),
    ("spread ~ x + f + offset(log(time))", "count", {"weights": "w"}),
    ("tight ~ x", "count", {}),
]


@pytest.mark.parametrize(("formula", "family", "options"), SEARCHES)
def test_ranking_and_estimates_equal_laplace(data, formula, family, options):
    ours, theirs = (ms.select(formula, data, family, backend=each, **options) for each in ("laplace", "statsmodels"))
    both = ours.table.merge(theirs.table, on=["formula", "family", "n_params", "status"])
    assert len(both) == len(ours) == len(theirs)
    np.testing.assert_allclose(both.loglik_y, both.loglik_x, atol=1e-4, rtol=0)
    assert (np.diff(both.delta_y) > -2e-4).all()
    best = ours.best
    other = theirs[theirs.models.index(best.model)]
    finite = best.se.notna()
    assert other.se.notna().equals(finite)
    np.testing.assert_allclose(((other.coef - best.coef) / best.se)[finite], 0, atol=2e-3)
    np.testing.assert_allclose(other.se, best.se, rtol=2e-3)
    np.testing.assert_allclose(other.estimate.extra, best.estimate.extra, rtol=2e-3)
    np.testing.assert_allclose(other.random_sd, best.random_sd, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("formula", ["normal ~ x + year", "normal ~ x + year + (1 + x | g)"])
def test_a_lone_gaussian_fit_is_by_reml(data, formula):
    theirs = ms.fit(formula, data, backend="statsmodels", weights="time")
    assert theirs.method == "REML; statsmodels"
    assert theirs.loglik == pytest.approx(ms.fit(formula, data, weights="time").loglik, abs=1e-4)


@pytest.mark.parametrize(
    ("formula", "family", "named"),
    [
        ("event ~ x + (1 | g)", "binomial", r"\(1 \| g\) with the binomial"),
        ("normal ~ x + (1 | g) + (1 + x | h)", "gaussian", r"\(1 \+ x \| h\)"),
    ],
)
def test_other_structures_are_refused_by_name(data, formula, family, named):
    with pytest.raises(ms.MixsiftError, match=f"statsmodels cannot fit .*{named}"):
        ms.select(formula, data, family, backend="statsmodels")
