"""Saved results load as they were, and bad files are refused with the cause."""

import copy
import io
import json
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal, assert_series_equal

import mixsift as ms
from mixsift.backends.likelihood.fitter import LikelihoodFitter
from mixsift.storage import archive


def simulated():
    rng = np.random.default_rng(3)
    group, x = np.repeat(np.arange(12), 10), rng.normal(size=120)
    eta = x + rng.normal(size=12)[group]
    data = pd.DataFrame(
        {
            "y": eta + rng.normal(size=120),
            "x": np.where(np.arange(120) == 5, np.nan, x),
            "z": pd.array(rng.integers(1, 9, 120), "Int64"),
            "f": pd.Categorical(rng.choice(["low", "high", "中"], 120), ["中", "unused", "low", "high"]),
            "band": pd.cut(rng.uniform(size=120), [0, 0.5, 1]),
            "flag": rng.uniform(size=120) < 0.5,
            "day": pd.date_range("2020-01-01", periods=12, tz="UTC")[group],
            "g": group,
            "n": rng.poisson(np.exp(0.3 * eta)),
            "grade": pd.cut(eta + rng.logistic(size=120), [-99, -1, 1, 99], labels=["c", "b", "a"]),
            "two": np.where(eta + rng.logistic(size=120) > 0, 2, 1),
            "w": rng.integers(1, 4, 120),
        }
    )
    return data.set_axis([f"row {each}" for each in range(120)])


DATA = simulated()


def reloaded(result, tmp_path, **options):
    result.save(tmp_path / "result.mixsift")
    return ms.load(tmp_path / "result.mixsift", **options)


def assert_same_predictions(first, second, data=None):
    assert_frame_equal(first.predict(data, interval="confidence"), second.predict(data, interval="confidence"))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ poly(x, 2) + scale(z) + f + band + flag + (1 | day)", {"weights": "w"}),
        ("y ~ x:f + f + x + (1 + x || g)", {"reml": False}),
        ("y ~ s(x) + (1 | g)", {}),
        ("two ~ x + (1 | g)", {"family": "binomial", "event": 1, "backend": ms.Quadrature(5)}),
        ("n ~ x + offset(log(z)) + (1 | g)", {"family": "poisson", "weights": DATA["w"].to_numpy()}),
        ("grade ~ x + (1 | g)", {"backend": "laplace"}),
        ("grade ~ x", {"family": "multinomial", "reference": "a"}),
    ],
)
def test_a_loaded_fit_is_the_same_fit(formula, options, tmp_path):
    fit = ms.fit(formula, DATA, **options)
    loaded = reloaded(fit, tmp_path)
    assert_series_equal(loaded.coef, fit.coef, check_exact=True)
    assert loaded.summary() == fit.summary()
    assert loaded.backend == fit.backend
    assert_same_predictions(loaded, fit)
    assert_same_predictions(loaded, fit, DATA.iloc[[40, 2]])


@pytest.fixture(scope="module")
def ranking():
    return ms.select("y ~ x + f + z + (1 | g)", DATA, keep=["x"], top=5, criterion="bic")


def test_a_loaded_ranking_refits_only_the_rows_that_are_opened(ranking, tmp_path, monkeypatch):
    ranking.save(tmp_path / "r")
    with monkeypatch.context() as patch:
        patch.delattr(LikelihoodFitter, "estimate")
        loaded = ms.load(tmp_path / "r")
        assert_series_equal(loaded.best.predict(DATA), ranking.best.predict(DATA))
    assert_frame_equal(loaded.table, ranking.table, check_exact=True)
    assert loaded.summary() == ranking.summary()
    assert list(loaded.plan.space) == list(ranking.plan.space)
    assert_series_equal(loaded[3].coef, ranking[3].coef)


def test_a_view_and_a_list_keep_their_scope(ranking, tmp_path):
    for result in ranking.confidence_set(), ms.select(["y ~ f:x + x", "y ~ z + (1 | g)"], DATA):
        loaded = reloaded(result, tmp_path)
        assert (loaded.scope, loaded.models) == (result.scope, result.models)


def test_saving_a_loaded_result_gives_the_same_bytes(ranking, tmp_path):
    reloaded(ranking, tmp_path).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "result.mixsift").read_bytes()


def test_only_new_rows_need_the_users_functions(tmp_path):
    functions = {"cube": lambda x: x**3, "short": lambda f, size: np.array([each[: int(size)] for each in f])}
    fit = ms.fit("y ~ cube(x) + cube(log(z)) + short(f, size=1) + (1 | g)", DATA, functions=functions)
    loaded = reloaded(fit, tmp_path)
    assert loaded.summary() == fit.summary()
    assert_same_predictions(loaded, fit)
    with pytest.raises(ms.MixsiftError, match=r"need your function cube.*functions="):
        loaded.predict(DATA.head(3))
    assert_same_predictions(reloaded(loaded, tmp_path, functions=functions), fit, DATA.head(3))
    with pytest.raises(ms.MixsiftError, match="cube gives other values"):
        reloaded(fit, tmp_path, functions={"cube": np.square})


def test_only_new_fits_need_the_users_backend(tmp_path):
    class Mine:
        def prepare(self, problem):
            return ms.Laplace().prepare(problem)

    ranking = ms.select("y ~ x + z", DATA, backend=Mine())
    loaded = reloaded(ranking, tmp_path)
    assert loaded.summary() == ranking.summary()
    with pytest.raises(ms.MixsiftError, match=r"your backend Mine.*backend="):
        loaded[3]
    assert reloaded(loaded, tmp_path, backend=Mine())[3].loglik == ranking[3].loglik


def test_frames_keep_their_dtypes_levels_and_index(tmp_path):
    frame = pd.DataFrame(
        {
            "$": pd.Categorical([3, None, 1], [3, 2, 1], ordered=True),
            "text": ["a", None, "\x00"],
            "nullable": pd.array([1, None, 2**60 + 1], "Int64"),
            "truth": pd.array([True, None, False], "boolean"),
            "mixed": [1, "a", 2.5],
            "small": np.array([np.nan, np.inf, 1], np.float32),
            "when": pd.date_range("2020-01-01", periods=3),
        }
    ).set_axis(pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 1, 2]], names=["k", None]))
    other = {"$": [-np.inf], 2: None}
    archive.write(tmp_path / "f", "any", {"frame": frame, "other": other}, {})
    state = archive.read(tmp_path / "f")[1]
    assert_frame_equal(state["frame"], frame, check_exact=True)
    assert state["other"] == other


def test_a_failed_save_leaves_the_old_file_and_a_good_one_keeps_its_permissions(ranking, tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")
    path.chmod(0o600)
    before = path.stat().st_mode
    with pytest.raises(TypeError):
        archive.write(path, "fit", {"a": np.ones(3), "b": object()}, {})
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["kept"])
    ranking.save(path)
    assert path.stat().st_mode == before
    for bad, cause in (tmp_path, "is a folder"), (tmp_path / "none" / "r", "no folder"):
        with pytest.raises(ms.MixsiftError, match=cause):
            ranking.save(bad)


@pytest.fixture(scope="module")
def saved(ranking, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "ranking.mixsift"
    ranking.save(path)
    return path


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def altered(path, changes):
    with zipfile.ZipFile(path.with_name("altered"), "w") as file:
        for name, content in (members(path) | changes).items():
            if content is not None:
                file.writestr(name, content)
    return path.with_name("altered")


def npy(array=None, shape=None):
    buffer = io.BytesIO()
    if shape:
        np.lib.format.write_array_header_1_0(buffer, {"descr": "<f8", "fortran_order": False, "shape": shape})
    else:
        np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"header.json": '{"format": "mixsift", "version": 99}'}, "version 99, from a newer mixsift"),
        ({"header.json": '{"format": "mixsift", "version": 1, "kind": "os:system"}'}, "only a newer mixsift"),
        ({"header.json": None}, "not a result saved by mixsift"),
        ({"state.json": None}, "damaged"),
        ({"state.json": "[" * 100_000}, "damaged"),
        ({"arrays/1.npy": npy(np.array([{}]))}, "does not match its header"),
        ({"arrays/1.npy": npy(shape=(10**12,))}, "does not match its header"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(saved, changes, cause):
    with pytest.raises(ms.MixsiftError, match=cause):
        ms.load(altered(saved, changes))


def test_other_files_are_refused(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n1,2\n")
    for name, cause in ("data.csv", "use mixsift.read"), ("absent", "Cannot read"), ("", "Cannot read"):
        with pytest.raises(ms.MixsiftError, match=cause):
            ms.load(tmp_path / name)


def test_a_member_too_large_for_memory_is_refused_unread(saved):
    path = saved.with_name("huge")
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members(saved).items():
            file.writestr(name, content)
        file.getinfo("arrays/1.npy").file_size = 2**50
    with pytest.raises(ms.MixsiftError, match="GB of memory"):
        ms.load(path)


seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@seeded
@given(st.randoms(use_true_random=True), st.booleans())
def test_damaged_bytes_never_load_as_another_result(saved, ranking, random, cut):
    content = bytearray(saved.read_bytes())
    at = random.randrange(len(content))
    content[at] ^= random.randrange(1, 256)
    saved.with_name("damaged").write_bytes(content[:at] if cut else content)
    try:
        loaded = ms.load(saved.with_name("damaged"))
    except ms.MixsiftError:
        return
    assert not cut
    assert_frame_equal(loaded.table, ranking.table, check_exact=True)
    rows = ranking.problem.design.frame
    stored = rows.assign(f=rows["f"].cat.rename_categories({"unused": "(absent 2)"}))
    assert_frame_equal(loaded.problem.design.frame, stored, check_exact=True)
    assert_series_equal(loaded.best.coef, ranking.best.coef, check_exact=True)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@seeded
@given(st.randoms(use_true_random=True))
def test_an_edited_state_loads_whole_or_is_refused(saved, ranking, random):
    state = json.loads(members(saved)["state.json"])
    everywhere = list(places(state))
    (node, key), (other, its) = random.sample(everywhere, 2)
    node[key] = random.choice([None, -1, 10**30, 0.5, "", "x", [], [[]], {}, {"$": "x"}, copy.deepcopy(other[its])])
    try:
        loaded = ms.load(altered(saved, {"state.json": json.dumps(state)}))
    except ms.MixsiftError:
        return
    assert "Fixed effects" in loaded.summary()
    assert len(loaded.best.predict()) == ranking.nobs


def test_a_fit_by_propagation_loads(tmp_path):
    fit = ms.fit("use ~ urban + (1 | district)", ms.example("contraception"), backend="propagation")
    fit.save(tmp_path / "fit.mixsift")
    loaded = ms.load(tmp_path / "fit.mixsift")
    assert (loaded.method, str(loaded.summary())) == (fit.method, str(fit.summary()))


def test_a_loaded_fit_knows_which_rows_of_the_data_it_used(tmp_path):
    data = ms.example("sleepstudy")
    data.loc[:19, "Days"], data.loc[100, "Reaction"] = np.nan, 2000.0
    ms.fit("Reaction ~ Days + (1 | Subject)", data).save(tmp_path / "fit.mixsift")
    assert "Row 101 of the data" in " ".join(str(ms.load(tmp_path / "fit.mixsift").summary()).split())
