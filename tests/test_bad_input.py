"""Input that cannot be used gets a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

import mixsift as ms

ROWS = np.arange(24)
DATA = pd.DataFrame(
    {
        "y": np.sin(ROWS),
        "count": ROWS % 5,
        "coded": 1 + ROWS % 2,
        "share": ROWS % 4 / 4,
        "text": np.array(["low", "mid", "high"])[ROWS % 3],
        "age": np.cos(ROWS * 2.0),
        "same": 3.5,
        "empty": np.nan,
        "wild": np.where(ROWS == 6, np.inf, ROWS),
        "day": pd.date_range("2020-01-01", periods=24),
        "g": ROWS // 4,
        "id": ROWS,
    }
)


@pytest.mark.parametrize("call", [ms.fit, ms.select])
@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ agee", {}, "no column 'agee'. Did you mean 'age'"),
        ("y ~ lg(age)", {}, "Did you mean 'log'"),
        ("I(count - 1) ~ age", {"family": "poisson"}, "negative in row 1"),
        ("share ~ age", {"family": "poisson"}, "not a whole number in row 2"),
        ("same ~ age", {}, "constant"),
        ("y ~ wild", {}, "wild is infinite, undefined or beyond ±1e100 in 1 of 24 rows, first in row 7"),
        ("y ~ log(count)", {}, r"log\(count\) is infinite"),
        ("y ~ log(text)", {}, "needs numbers"),
        ("y ~ s(age, k = 5)", {}, "the arguments of s are x, knots, degree"),
        ("y ~ day", {}, "dates"),
        ("y ~ age + (1 | same)", {}, "only one level"),
        ("y ~ age + (1 | id)", {}, "cannot be told from the residual"),
        ("y ~ empty", {}, r"no complete rows.*empty \(24\)"),
        ("count ~ age", {}, "gaussian.*ordinal.*multinomial.*count"),
        ("share ~ age", {"weights": np.full(24, 4)}, "binomial.*gaussian"),
        ("share ~ age", {"family": "binomial"}, "trials"),
        ("coded ~ age", {}, "event="),
        ("text ~ age", {"family": "ordinal"}, "no declared order"),
        ("text ~ age", {"reference": "lo"}, "Did you mean 'low'"),
        ("count ~ age", {"family": "poisson", "weights": np.full(24, 1.5)}, "Survey weights"),
        ("y ~ age", {"weights": -ROWS}, "not negative"),
        ("y ~ age", {"weights": [1, 2]}, "2 weights for 24 rows"),
        ("y ~ age", {"family": "gausian"}, "Did you mean 'gaussian'"),
        ("y ~ age", {"backend": "laplas"}, "Did you mean 'laplace'"),
        ("text ~ (1 | g / coded) + (1 | coded)", {"backend": "quadrature"}, "crossed.*propagation"),
        ("text ~ (age | g)", {"backend": ms.Quadrature(31)}, "923,521 nodes.*at most 21 points"),
    ],
)
def test_the_cause_is_named(call, formula, options, cause):
    with pytest.raises(ms.MixsiftError, match=cause):
        call(formula, DATA, **options)


def test_a_density_is_not_ranked_against_a_probability():
    with pytest.raises(ms.MixsiftError, match="cannot be ranked"):
        ms.select("count ~ age", DATA, ["gaussian", "poisson"])


def test_an_exact_fit_fails_alone_and_is_listed_last_in_a_search():
    data = DATA.assign(y=2 * DATA.age + 1)
    with pytest.raises(ms.MixsiftError, match="exactly"):
        ms.fit("y ~ age", data)
    table = ms.select("y ~ age + count", data).table
    assert list(table.status) == ["ok", "ok", "failed", "failed"]
    assert list(table.weight[2:]) == [0, 0]
    assert "exactly" in table.note[3]
