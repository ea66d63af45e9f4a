"""Rankings by cross-validation, and random slopes without their intercepts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixsift as ms
from mixsift.selection.execution.batches import pack, unpack
from mixsift.selection.search.cross_validation import CrossValidated


@pytest.fixture(scope="module")
def data():
    """Simulated."""
    rng, g = np.random.default_rng(0), np.arange(96) // 8
    x, w = rng.normal(size=96), rng.normal(size=12)[g]
    y = 5 + 0.6 * x + rng.normal(size=12)[g] + rng.normal(size=96)
    return pd.DataFrame({"y": y, "x": x, "w": w, "g": g, "yes": 1 * (y > 5), "visit": np.arange(96) % 8})


def validated(formula, data, family="gaussian", **options):
    return ms.select(formula, data, family, **{"criterion": "cv", "folds": 3, "n_jobs": 1} | options)


def training_rows(ranking):
    return [each.design.index for each in ranking.plan.folds.training(ranking.problem)]


@pytest.mark.parametrize("leave_out", ["row", "g"])
def test_a_gaussian_score_is_the_conditional_normal_density(data, leave_out):
    ranking, parts = validated(["y ~ x + (1 | g)", "y ~ x"], data, leave_out=leave_out), []
    for formula in ranking.table.formula:
        for rows in training_rows(ranking):
            fit = ms.fit(formula, data.loc[rows], reml=False)
            covariance = fit.sigma**2 * np.eye(96) + (fit.random_sd**2).sum() * np.equal.outer(*[data.g.to_numpy()] * 2)
            whole = stats.multivariate_normal(fit.coef.iloc[0] + fit.coef["x"] * data.x, covariance).logpdf(data.y)
            parts.append(-2 * (whole - fit.loglik))
    parts = np.reshape(parts, (2, 3))
    np.testing.assert_allclose(ranking.table.cv, parts.sum(axis=1), atol=1e-3)
    np.testing.assert_allclose(ranking.table.delta_se, [0, np.sqrt(3) * np.std(parts[1] - parts[0], ddof=1)], atol=1e-3)


def test_a_binary_score_is_that_of_the_predictions(data):
    ranking, total = validated(["yes ~ x"], data, "binomial"), 0
    for rows in training_rows(ranking):
        held = data.drop(index=rows)
        total += stats.bernoulli(ms.fit("yes ~ x", data.loc[rows], "binomial").predict(held)).logpmf(held.yes).sum()
    assert ranking.table.cv[0] == pytest.approx(-2 * total, abs=1e-3)


def test_repeated_measures_score_as_the_same_model_written_otherwise(data):
    ranking = validated(["y ~ x + (1 | g)", "y ~ x + repeated(visit | g, 'cs')"], data)
    assert ranking.plan.folds.leave_out == "g"
    assert ranking.table.delta[1] < 1e-3


def test_a_term_of_the_groups_makes_it_leave_out_groups(data):
    assert validated("y ~ x + (1 | g)", data).plan.folds.leave_out == "row"
    ranking = validated("y ~ w + (1 | g)", data)
    assert ranking.plan.folds.leave_out == "g"
    assert all(data.g[rows].nunique() == 8 and len(rows) == 64 for rows in training_rows(ranking))


def test_only_the_seed_changes_the_scores(data, tmp_path):
    formula = "y ~ x + w + (1 | g)"
    ranking = validated(formula, data)
    shuffled = data.sample(frac=1, random_state=1).assign(g=lambda d: "n" + (-d.g).astype(str), x=lambda d: 100 * d.x)
    with ThreadPoolExecutor(2) as pool:
        others = [validated(formula, shuffled), validated(formula, data, executor=pool)]
    others += [validated(formula, data, checkpoint=tmp_path / "scores") for _ in range(2)]
    for other in others:
        np.testing.assert_allclose(other.table[["cv", "delta_se"]], ranking.table[["cv", "delta_se"]], atol=1e-3)
    assert abs(validated(formula, data, seed=1).table.cv[0] - ranking.table.cv[0]) > 0.01
    plan = ranking.plan
    elsewhere = unpack(pack(ranking.problem, CrossValidated(plan.backend, plan.folds, plan.toolkit)))
    assert elsewhere.score(ranking.models[:1])[0].columns["cv"] == pytest.approx(ranking.table.cv[0])
    ranking.save(tmp_path / "cv.mixsift")
    loaded = ms.load(tmp_path / "cv.mixsift")
    assert "3 folds of whole groups of g" in loaded.summary()
    pd.testing.assert_frame_equal(loaded.best.tidy(), ranking.best.tidy())


def test_frequency_weights_count_as_their_rows(data):
    rows = data.assign(x=data.x.round(), level=np.digitize(data.y, [4.5, 5.5]))[["level", "x"]]
    counted = validated("level ~ x", rows.value_counts().reset_index(), "ordinal", weights="count")
    np.testing.assert_allclose(counted.table.cv, validated("level ~ x", rows, "ordinal").table.cv, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds"),
        ({"folds": 13, "leave_out": "g"}, "12 groups"),
        ({"leave_out": "x"}, "unit to leave out"),
        ({"criterion": "aic"}, "criterion='cv'"),
        ({"reml": True, "keep": ["x"]}, "REML"),
    ],
)
def test_what_is_refused(data, options, message):
    with pytest.raises(ms.MixsiftError, match=message):
        validated("y ~ x + (1 | g)", data, **options)


def test_slopes_without_intercepts(data):
    formula, options = "y ~ x + w + (1 + x + visit | g)", {"intercepts": "both", "marginality": False}
    space = [str(each) for each in ms.candidates(formula, **options)]
    assert len(set(space)) == len(space) == 2**5
    assert "y ~ w + (0 + x | g)" in space
    assert all("(1" in str(each) for each in ms.candidates(formula, keep=["(1 | g)"], **options))
    whole, best = (ms.select(formula, data, "gaussian", top=top, n_jobs=1, **options) for top in (None, 6))
    assert list(best.table.formula) == list(whole.table.formula[:6])
