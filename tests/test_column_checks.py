"""Columns that would silently become the wrong factor."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mixsift as ms
from mixsift.data.checks import check_column


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    columns = {"y": random.normal(size=60), "x": random.normal(size=60).round(3), "g": list("abc") * 20}
    return pd.DataFrame(columns).astype({"x": object, "g": object})


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ log(abs(x))", "x ~ y", "y ~ (0 + x | g)", "y ~ offset(x)"])
@pytest.mark.parametrize("call", ["fit", "select"])
def test_a_stray_word_is_named_with_its_column_and_row(data, formula, call):
    data.loc[16, "x"] = "pending"
    with pytest.raises(ms.MixsiftError, match="'x' holds numbers, but has 'pending' in row 17"):
        getattr(ms, call)(formula, data)


def test_a_stray_word_counts_in_a_dropped_row_and_not_in_an_unused_column(data):
    data.loc[16, ["x", "y"]] = ["pending", np.nan]
    assert ms.fit("y ~ g", data).nobs == 59
    with pytest.raises(ms.MixsiftError, match="pending"):
        ms.fit("y ~ x", data.astype({"x": str}))


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ (1 | g)"])
@pytest.mark.parametrize("twin", ["A", "a ", "\xa0a"])
def test_twin_labels_are_refused(data, formula, twin):
    data.loc[3, "g"] = twin
    with pytest.raises(ms.MixsiftError, match=r"differ only in case or spaces: 'a' in row 1 and .* in row 4"):
        ms.fit(formula, data)


def test_polars_frames_and_dicts_are_checked_too(data):
    columns = {"y": data["y"].tolist(), "x": ["n.d.", *map(str, data["x"][1:])]}
    for table in (columns, pl.DataFrame(columns)):
        with pytest.raises(ms.MixsiftError, match=r"'n\.d\.' in row 1"):
            ms.fit("y ~ x", table)


def test_a_declared_factor_is_taken_as_meant(data):
    data["g"] = ["AA", "Aa", "aa"] * 20
    assert len(ms.fit("y ~ factor(g)", data).coef) == 3
    assert len(ms.fit("y ~ g", data.astype({"g": "category"})).coef) == 3


@pytest.mark.parametrize(
    "values",
    [
        ["0", "1", "2"] * 30 + ["3+"],
        ["control", "10", "20", "30"] * 10,
        ["<18", "18-24", "25-34", "35+"],
        ["1 11", "11 1"],
        [f"S{each}" for each in range(300)],
        [str(each) for each in range(308, 326)],
        ["1st", "2nd", "3rd", None],
    ],
)
def test_ordinary_labels_pass(values):
    assert check_column(pd.Series(values, name="x")) is None


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["0", "1"] * 30 + ["l"], "'l' in row 61"),
        (["1", "2", "refused"] * 10, "'refused' in row 3"),
        ([*map(str, range(20)), *["<5"] * 40], "'<5' in row 21"),
        ([str(each / 4) for each in range(40)], "stored as text"),
        ([f"{each}%" for each in range(40)], "unit or symbol"),
        ([f"{each} kg" for each in range(40)], "unit or symbol"),
        ([f"({each}.5)" for each in range(40)] + ["1.5"] * 9, "unit or symbol"),
        ([f"2024-01-{each}" for each in range(10, 30)], "dates"),
    ],
)
def test_numbers_in_disguise_are_refused_but_may_be_groups(values, message):
    check_column(pd.Series(values, name="x"), "group")
    with pytest.raises(ms.MixsiftError, match=message):
        check_column(pd.Series(values, name="x"))
