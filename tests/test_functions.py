"""The functions of a formula give R's values: each expected row is model.matrix(~ 0 + EXPRESSION) in R 4.5."""

import numpy as np
import pandas as pd
import pytest

import mixsift as ms
from mixsift.formulas.design import Design
from mixsift.formulas.parser import parse

DATA = pd.DataFrame(
    {
        "y": [0.3, 1.1, 0.2, 2.6],
        "x": [1.0, 2, 3, 10],
        "z": [0.15, 2.675, 9, 1000],
        "gap": [5, np.nan, 1, np.nan],
        "text": ["2", "10", "2", "30"],
        "day": pd.to_datetime(["1970-01-02", "1970-01-09", "1970-01-02", "1970-02-01"]),
        "time": pd.to_datetime([0, 60, 3600, 86400], unit="s", utc=True),
    }
)


@pytest.mark.parametrize(
    ("expression", "in_r"),
    [
        ("I(x - min(x, 0))", [1, 2, 3, 10]),
        ("I(x/max(x, z))", [0.001, 0.002, 0.003, 0.01]),
        ("I(x - mean(x, 0.25))", [-1.5, -0.5, 0.5, 7.5]),
        ("round(z, 1)", [0.1, 2.7, 9, 1000]),
        ("floor(log(z, 10))", [-1, 0, 0, 3]),
        ("ifelse(x < 2, gap, 0)", [5, 0, 0, 0]),
        ("ifelse(x < 3, gap, 0)", [5, 0, 0]),
        ("as.numeric(gap > 2 | x > 5)", [1, 0, 1]),
        ("as.numeric(gap %in% 1)", [0, 0, 1, 0]),
        ("pmax(gap, x, na.rm = TRUE)", [5, 2, 3, 10]),
        ("as.numeric(text)", [2, 10, 2, 30]),
        ("as.numeric(factor(text))", [2, 1, 2, 3]),
        ('as.numeric(factor(text, labels = c("u", "v", "u")))', [2, 1, 2, 1]),
        ("scale(cbind(x, 2*x), scale = FALSE)", [-3, -2, -1, 6, -6, -4, -2, 12]),
        ("as.numeric(day)", [1, 8, 1, 31]),
        ("as.numeric(factor(day))", [1, 2, 1, 3]),
        ("as.numeric(time)", [0, 60, 3600, 86400]),
        ("base::sqrt(x^2)", [1, 2, 3, 10]),
    ],
)
def test_values_and_rows_are_r_s(expression, in_r):
    design = Design(parse(f"y ~ 0 + {expression}"), DATA)
    np.testing.assert_allclose(design.rows(design.coder.columns(design.formula.fixed)).ravel(), in_r)


@pytest.mark.parametrize(
    ("written", "means"),
    [("x %in% a", "x:a"), ("(x + z) %in% (a + b)", "x:a:b + z:a:b"), ("x*z %in% a", "x + z:a + x:z:a")],
)
def test_in_multiplies_and_adds_no_term(written, means):
    assert str(parse(f"y ~ {written}")) == f"y ~ {means}"


@pytest.mark.parametrize("right", ["x - offset(z)", "mgcv::s(x)", "day", "log(day)", "ifelse(x > 1, factor(text), 0)"])
def test_what_would_differ_from_r_is_refused(right):
    with pytest.raises(ms.MixsiftError):
        ms.fit(f"y ~ {right}", DATA)


@pytest.mark.parametrize("right", ["ifelse(x < 2, gap, 0)", "as.numeric(day)", "as.numeric(time)", "factor(day)"])
def test_new_rows_and_saved_fits_give_the_fitted_values(right, tmp_path):
    fit = ms.fit(f"y ~ {right}", DATA.assign(day=DATA.day.dt.date))
    fit.save(tmp_path / "fit")
    fit.report(tmp_path / "fit.html")
    np.testing.assert_allclose(ms.load(tmp_path / "fit").predict(DATA.tail(2)), fit.predict().tail(2))


def test_surprises_are_announced():
    with pytest.warns(UserWarning, match=r"I\(x\^3\)"):
        ms.fit("y ~ x^3", DATA)
    with pytest.warns(UserWarning, match="beyond the boundary knots"):
        ms.fit("y ~ bs(x, degree = 2)", DATA).predict({"x": [20]})
    with pytest.warns(UserWarning, match="the reference of f is '2'"):
        ms.fit("y ~ f", DATA.assign(f=pd.Categorical(DATA.text, ["0", "2", "10", "30"])))
    grades = pd.Categorical(["never", "often", "always", "often"], ["never", "seldom", "often", "always"], True)
    assert "seldom" in ms.fit("grade ~ 1", DATA.assign(grade=grades)).summary()
