"""Files whose columns have types and value labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import mixsift as ms
from mixsift.data.checks import check_column

CODES = pd.DataFrame(
    {"arm": [2.0, 1, 3, 1], "agree": [1.0, 3, 5, 2], "age": [31.0, 99, 45, 28], "town": ["a", "", "b ", "a"]}
)
LABELS = {"arm": {1: "placebo", 2: "low", 3: "high"}, "agree": {1: "never", 5: "always"}, "age": {99: "refused"}}


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_value_labels_become_categories_in_their_order(tmp_path, kind):
    path = tmp_path / f"data.{kind}"
    getattr(pyreadstat, f"write_{kind}")(CODES, path, variable_value_labels=LABELS)
    data = ms.read(path)
    assert list(data["arm"].cat.categories) == ["placebo", "low", "high"]
    assert data["arm"].tolist() == ["low", "placebo", "high", "placebo"]
    assert data["town"].dropna().tolist() == ["a", "b", "a"]
    assert data["agree"].tolist() == [1, 3, 5, 2]
    check_column(data["agree"])
    with pytest.raises(ms.MixsiftError, match=r"'age' has '99' in row 2.*'refused'"):
        check_column(data["age"])
    mended = ms.read(path, missing={"age": 99}, factors=["agree"])
    check_column(mended["age"])
    assert mended["age"].isna().sum() == 1
    assert list(mended["agree"].cat.categories) == ["never", "2", "3", "always"]


def test_spss_missing_values_and_ordinal_measure(tmp_path):
    path = tmp_path / "data.sav"
    options = {"missing_ranges": {"age": [{"lo": 90, "hi": 99}]}, "variable_measure": {"arm": "ordinal"}}
    pyreadstat.write_sav(CODES, path, variable_value_labels=LABELS, **options)
    data = ms.read(path)
    np.testing.assert_array_equal(data["age"], [31, np.nan, 45, 28])
    assert data["arm"].cat.ordered


def test_two_codes_with_one_label_stay_apart(tmp_path):
    pyreadstat.write_sav(CODES, tmp_path / "a.sav", variable_value_labels={"arm": {1: "other", 2: "x", 3: "other"}})
    assert list(ms.read(tmp_path / "a.sav")["arm"].cat.categories) == ["other (1)", "x", "other (3)"]


def test_sas_transport(tmp_path):
    pyreadstat.write_xport(CODES, tmp_path / "a.xpt")
    assert ms.read(tmp_path / "a.xpt")["age"].tolist() == [31, 99, 45, 28]


def test_parquet_keeps_an_order_and_a_named_index(tmp_path):
    wine = ms.example("wine").assign(rating=lambda data: data["rating"].cat.rename_categories(list("edcba")))
    wine.set_index("judge").to_parquet(tmp_path / "wine.parquet")
    pd.testing.assert_frame_equal(ms.read(tmp_path / "wine.parquet"), wine, check_like=True)


def test_an_r_tibble():
    # d <- tibble(y = c(1.5, NA, 3), n = c(1L, NA, 3L), town = c("Genève", NA, "Bern"), ok = c(TRUE, NA, FALSE),
    #   arm = factor(c("placebo", "drug", NA), c("placebo", "drug")), day = as.Date("2024-01-31") + 0:2,
    #   pain = ordered(c("low", "high", "low"), c("low", "high")), z = scale(1:3), sex = a haven_labelled_spss
    #   vector of c(2, 1, 9) with labels c(male = 1, female = 2, refused = 9) and na_values = 9); saveRDS(d, ...)
    data = ms.read(Path(__file__).parent / "files" / "typed.rds")
    assert {name: data[name].dropna().tolist() for name in ("y", "n", "town", "ok", "z", "sex")} == {
        "y": [1.5, 3],
        "n": [1, 3],
        "town": ["Genève", "Bern"],
        "ok": [True, False],
        "z": [-1, 0, 1],
        "sex": ["female", "male"],
    }
    assert list(data["arm"].cat.categories) == ["placebo", "drug"]
    assert data["arm"].isna().tolist() == [False, False, True]
    assert data["pain"].cat.ordered
    assert data["day"][1] == pd.Timestamp("2024-02-01")
