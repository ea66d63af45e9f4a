"""Data keep their values on the way in, and a saved result holds only what was fitted. Data are simulated."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import mixsift as ms

GROUPS = np.repeat(np.arange(20), 4)
Y = np.random.default_rng(0).normal(size=80) + GROUPS % 3
IDS = [None, *(20240101000000000 + GROUPS[1:]).tolist()]


@pytest.mark.parametrize("route", ["dict", "polars", "arrow", "parquet", "feather"])
@pytest.mark.parametrize("right", ["(1 | g)", "factor(g)"])
def test_long_ids_beside_a_gap_stay_apart(route, right, tmp_path):
    data = {"g": IDS, "y": Y}
    if route == "arrow":
        data = pa.table(data).to_pandas(types_mapper=pd.ArrowDtype)
    elif route != "dict":
        data = pl.DataFrame(data)
    if route in ("parquet", "feather"):
        (data.write_parquet if route == "parquet" else data.write_ipc)(tmp_path / f"ids.{route}")
        data = ms.read(tmp_path / f"ids.{route}", missing=[-9])
    ms.fit(f"y ~ {right}", data).save(tmp_path / "fit")
    short = ms.fit(f"y ~ {right}", {"g": GROUPS[1:], "y": Y[1:]})
    np.testing.assert_allclose(ms.load(tmp_path / "fit").predict(), short.predict(), rtol=1e-6)


def test_ids_that_floats_have_already_merged_are_refused():
    with pytest.raises(ms.MixsiftError, match="lost their last digits"):
        ms.fit("y ~ (1 | g)", {"g": np.array(IDS, float), "y": Y})


@pytest.mark.parametrize("kind", [pa.string_view(), pa.dictionary(pa.int8(), pa.string())])
def test_arrow_text_is_a_factor(kind):
    text = (GROUPS % 3).astype(str)
    arrow = pd.DataFrame({"y": Y, "f": pd.arrays.ArrowExtensionArray(pa.array(text.tolist(), kind))})
    np.testing.assert_allclose(ms.fit("y ~ f", arrow).coef, ms.fit("y ~ f", {"y": Y, "f": text}).coef)


def test_spss_keeps_codes_and_durations(tmp_path):
    plain = pd.DataFrame({"y": Y, "dose": np.array([0.0, 10, 50])[GROUPS % 3], "spent": 9000.0 * GROUPS})
    options = {
        "variable_value_labels": {"dose": {0: "none", 10: "low", 50: "high"}},
        "variable_format": {"spent": "TIME8"},
    }
    pyreadstat.write_sav(plain, str(tmp_path / "d.sav"), **options)
    ms.fit("y ~ as.numeric(dose) + spent", ms.read(tmp_path / "d.sav")).save(tmp_path / "fit")
    np.testing.assert_allclose(ms.load(tmp_path / "fit").refit().coef, ms.fit("y ~ dose + spent", plain).coef)


def test_a_missing_code_matches_in_single_precision(tmp_path):
    pd.DataFrame({"v": np.float32([1.5, 99.9, 2.5])}).to_stata(tmp_path / "d.dta", write_index=False)
    assert ms.read(tmp_path / "d.dta", missing=[99.9]).v.isna().tolist() == [False, True, False]


def test_an_r_frame_is_read_whatever_else_it_holds():
    """Made up in R, with a time series, a list column, haven's labels and an attribute such as dplyr's groups."""
    data = ms.read(Path(__file__).parent / "files" / "awkward.rds")
    assert list(data) == ["y", "f", "day", "v", "s", "t", "dose"]
    assert (data.v.tolist(), data.t.tolist()[:2], data.f.isna().sum()) == ([5, 6, 7, 8], ["Male", "Female"], 1)
    assert ms.fit("y ~ as.numeric(day)", data).coef.iloc[1] == pytest.approx(0.9)


@pytest.mark.parametrize(
    "top", ["# cm, seen: 1 yes, 0 no\nheight,seen", "# a; b; c\n#units,flag\nheight,seen", "# height,seen"]
)
def test_comments_are_not_the_header_unless_nothing_else_is(top, tmp_path):
    (tmp_path / "d.csv").write_text(f"{top}\n67,1\n84,0\n# checked, twice, today\n49,1\n")
    data = ms.read(tmp_path / "d.csv")
    assert (data.columns[1], data.iloc[:, 0].tolist()) == ("seen", [67, 84, 49])


@pytest.mark.parametrize(
    "analyse",
    [
        lambda d: ms.select("y ~ x + (1 | g)", d),
        lambda d: ms.fit("y ~ g", d),
        lambda d: ms.fit_curve("y ~ a + b*x", d.head(12), by="g"),
    ],
)
def test_a_saved_file_names_nobody_who_was_left_out(analyse, tmp_path):
    people = pd.Categorical([f"person {chr(97 + each)}" for each in GROUPS], ordered=True)
    data = pd.DataFrame({"y": Y, "x": np.arange(80) % 4, "g": people}, pd.CategoricalIndex(people))
    analyse(data.assign(y=data.y.mask(data.g == "person c"))).save(tmp_path / "saved")
    state = zipfile.ZipFile(tmp_path / "saved").read("state.json")
    assert (b"person b" in state, b"person c" in state) == (True, False)
