"""A test, mean or contrast depends on the model and the data, and not on how either is written. Data are simulated."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import mixsift as ms

RIGHT_SIDES = ["a*b", "a*x + b", "a:b", "0 + a + b", "a/s", "a + s", "a/s*b", "a + a:b", "a:b + a:c", "a + a:x"]


def design(seed, n=240):
    """Unbalanced, with s nested in a, and with an empty cell of a and b for odd seeds."""
    rng = np.random.default_rng(seed)
    a, b, c, g = (rng.integers(size, size=n) for size in (3, 3, 2, 12))
    data = pd.DataFrame({"a": a, "b": b, "c": c, "s": 10 * a + rng.integers(2 + a % 2), "g": g}).astype(str).radd("L")
    eta = 0.3 * a + 0.7 * rng.normal(size=12)[g]
    data = data.assign(x=rng.integers(4, size=n), y=eta + rng.normal(size=n), event=eta + rng.logistic(size=n) > 0)
    return data[(seed % 2 == 0) | (a != 1) | (b != 2)]


def results(fit):
    means = fit.marginal_means("a", scale="link").set_index("a").sort_index()
    pairs = fit.contrast("a")[["se", "df", "p"]].sort_values("se", ignore_index=True)
    return [fit.anova(type=2), fit.anova(), means, pairs]


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(one.to_numpy(float), other.to_numpy(float), rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("right", RIGHT_SIDES)
@pytest.mark.parametrize("seed", range(2))
def test_recoding_relabelling_and_shifting_change_nothing(right, seed):
    data, rng = design(seed), np.random.default_rng(seed)
    other = data.sample(frac=1, random_state=seed).assign(y=lambda d: d.y + 100, x=lambda d: 1000 * d.x)
    for name in "bcsg":
        other[name] = other[name].map(dict(zip(data[name].unique(), rng.permutation(data[name].unique()), strict=True)))
    other["a"] = pd.Categorical(other.a, ["L2", "L0", "L1"])
    first, second = (results(ms.fit(f"y ~ {right} + (1 | g)", each)) for each in (data, other))
    second[2] = second[2].loc[first[2].index] - [100, 0, 0, 100, 100]
    assert_same(first, second)


@pytest.mark.parametrize("right", ["a*b + x", "a/s + x"])
def test_regrouping_the_rows_changes_nothing(right):
    data = design(0, 900)
    counted = data.groupby(["a", "b", "s", "x", "g"]).event.agg(k="sum", n="size").reset_index()
    single = ms.fit(f"event ~ {right} + (1 | g)", data, backend="laplace")
    grouped = ms.fit(f"cbind(k, n - k) ~ {right} + (1 | g)", counted, backend="laplace")
    assert_same([*results(single), single.standardised()], [*results(grouped), grouped.standardised()])


@pytest.mark.parametrize("kind", [2, 3])
def test_the_intercept_is_never_part_of_a_term(kind):
    data = design(0).assign(y=lambda d: d.y + 50, cell=lambda d: d.a + d.b)
    tests = [ms.fit(f"y ~ {right} + (1 | g)", data).anova(type=kind) for right in ("cell", "a:b", "0 + cell")]
    assert tests[0].num_df.tolist() == [8]
    assert_same(tests[:2], tests[1:])


def test_nested_factors_are_averaged_within_their_own_level():
    data = design(0)
    cells = data.groupby(["a", "s"]).y.mean()
    renumbered = data.assign(s=data.s.str[-1])
    for fit in (ms.fit("y ~ a/s", data), ms.fit("y ~ a + s", data), ms.fit("y ~ a/s", renumbered)):
        np.testing.assert_allclose(fit.marginal_means("a").estimate, cells.groupby("a").mean())
        np.testing.assert_allclose(fit.marginal_means("s", by="a").estimate, cells)
        assert fit.anova().num_df.tolist() == [2, 4]
        assert len(fit.contrast("s", by="a", adjust="tukey").dropna()) == 5


@pytest.mark.parametrize(
    ("response", "forward", "back"),
    [
        ("log(y)", np.log, np.exp),
        ("log10(y + 1)", np.log1p, np.expm1),
        ("sqrt(y)", np.sqrt, np.square),
        ("1/y", np.reciprocal, np.reciprocal),
        ("scale(y)", np.negative, np.negative),
        ("log(y/(100 - y))", lambda y: np.log(y / (100 - y)), lambda z: 100 / (1 + np.exp(-z))),
        ("I(y/10)", lambda y: y / 10, np.asarray),
    ],
)
def test_means_of_a_transformed_response_are_in_its_units(response, forward, back):
    data = design(0).assign(y=lambda d: d.y + 20)
    means = ms.fit(f"{response} ~ a", data).marginal_means("a")
    np.testing.assert_allclose(means.estimate, back(forward(data.y).groupby(data.a).mean()))
    np.testing.assert_allclose(means.upper - means.lower, 3.94 * means.se, rtol=0.01)


def test_a_table_of_means_prints_its_scale_and_what_it_is_averaged_over():
    fit = ms.fit("log(y + 9) ~ a*b + factor(x) + x:a + (1 | g)", design(0))
    shown = " ".join(str(fit.marginal_means("a", at={"x": 2}).round(2)).split())
    assert "in the units of y, taken back from means of log(y + 9)" in shown
    assert "equal weights over b (L0, L1, L2), on the link scale. Held at x = 2." in shown
    assert "x (0, 1, 2, 3)" in fit.contrast("a")._repr_html_()


def test_averaging_joins_equal_columns_and_leaves_out_what_a_model_spans():
    data = design(0).assign(y=lambda d: d.y + 0.1 * d.x)
    ranking = ms.select(["y ~ poly(x, 1)", "y ~ poly(x, 2)"], data)
    assert ranking.average().coef.iloc[1] == pytest.approx(ranking.best.coef.iloc[1])
    rescaled = ms.select(["y ~ x", "y ~ scale(x) + c"], data).average()
    assert rescaled.coef.isna().to_dict() == {"(Intercept)": False, "x": True, "scale(x)": True, "cL1": False}


def test_a_later_edit_of_the_data_changes_no_result():
    array = design(0)[["y", "x"]].to_numpy(float, copy=True)
    frame = pd.DataFrame(array, columns=["y", "x"], copy=False)
    fit, curve = ms.fit("y ~ x", frame), ms.fit_curve("y ~ a*exp(b*x)", frame)
    before = fit.predict(interval=True), curve.predict(interval="confidence")
    array += 5
    assert_frame_equal(fit.predict(interval=True), before[0])
    assert_frame_equal(curve.predict(interval="confidence"), before[1])
