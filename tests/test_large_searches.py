import _thread
import multiprocessing
import os
import signal
import sqlite3
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixsift as ms
from mixsift.api.toolkit import TOOLKIT

FORMULA = "y ~ a + b + c + d + e + (1 + a | g)"
SPAWN = multiprocessing.get_context("spawn")


def pairs():
    """Small binary clusters, for which `auto` runs the search again by quadrature."""
    random, n = np.random.default_rng(2), 900
    data = pd.DataFrame(random.normal(size=(n, 5)), columns=list("abcde")).assign(g=np.arange(n) // 3)
    effects = random.normal(size=(2, n // 3))[:, data.g]
    return data.assign(y=data.a + 0.3 * data.b + 2.5 * effects[0] + data.a * effects[1] > random.logistic(size=n))


class Watched:
    """Another backend, which logs its work in `folder` and meets a mishap that a file there names."""

    def __init__(self, folder, inner="laplace"):
        self.folder, self.inner = str(folder), inner

    def prepare(self, problem):
        with open(Path(self.folder, "prepared"), "a") as log:
            log.write(f"{os.getpid()}\n")
        return WatchedFitter(Path(self.folder), TOOLKIT.resolve(self.inner).prepare(problem))


class WatchedFitter:
    batch_size = 4

    def __init__(self, folder, fitter):
        self.folder, self.fitter, self.method, self.estimate = folder, fitter, fitter.method, fitter.estimate

    def review(self, leaders):
        better = hasattr(self.fitter, "review") and self.fitter.review(leaders)
        return Watched(self.folder, better) if better else None

    def score(self, models):
        done = len(logged(self.folder, "scored"))
        for order in self.folder.glob("*-after-*"):
            mishap, _, count = order.name.split("-")
            if done >= int(count):
                with suppress(FileNotFoundError):
                    order.rename(self.folder / "happened")
                    os._exit(9) if mishap == "die" else _thread.interrupt_main()
        scores = self.fitter.score(models)
        with open(self.folder / "scored", "a") as log:
            log.write("".join(f"{self.method}: {model.formula}\n" for model in models))
        return scores


def logged(folder, name):
    return (folder / name).read_text().splitlines() if (folder / name).exists() else []


def search(folder, inner="laplace", formula=FORMULA, data=None, family="binomial", **options):
    folder.mkdir(exist_ok=True)
    data = pairs() if data is None else data
    return ms.select(formula, data, family, backend=Watched(folder, inner), **{"n_jobs": 1} | options)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.table, expected.table, check_exact=True)
    pd.testing.assert_series_equal(found.best.coef, expected.best.coef, check_exact=True)
    assert (found.n_fitted, found.proven) == (expected.n_fitted, True)


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    return {top: search(tmp_path_factory.mktemp("serial"), top=top) for top in (None, 5)}


@pytest.mark.parametrize("top", [None, 5])
def test_threads_give_the_serial_table(serial, tmp_path, top):
    assert_same(search(tmp_path, top=top, n_jobs=3), serial[top])
    with ThreadPoolExecutor(2) as pool:
        assert_same(search(tmp_path, top=top, executor=pool), serial[top])


def test_each_process_of_a_pool_prepares_once(serial, tmp_path):
    with ProcessPoolExecutor(2, SPAWN) as pool:
        assert_same(search(tmp_path, executor=pool), serial[None])
        prepared = logged(tmp_path, "prepared")
        assert 1 < len(prepared) == len(set(prepared))
        assert_same(search(tmp_path, executor=pool, top=5), serial[5])
        (tmp_path / "die-after-0").touch()
        with pytest.raises(ms.MixsiftError, match="executor failed with BrokenProcessPool"):
            search(tmp_path, executor=pool)


class Distant(Executor):
    """One worker that shares no files with the search."""

    _max_workers = 1

    def __init__(self):
        self.shipments = 0

    def submit(self, function, digest, source, models):
        self.shipments += isinstance(source, bytes)
        future = Future()
        future.set_result(function(digest, source if isinstance(source, bytes) else source + "-elsewhere", models))
        return future


def test_a_worker_without_shared_files_asks_for_the_data(serial, tmp_path):
    executor = Distant()
    assert_same(search(tmp_path, executor=executor), serial[None])
    assert 1 <= executor.shipments <= 2


def test_dask_survives_the_death_of_a_worker(serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert_same(search(tmp_path / "pruned", executor=client, top=5), serial[5])
        (tmp_path / "die-after-30").touch()
        assert_same(search(tmp_path, executor=client), serial[None])
        assert not [name for name in cluster.scheduler.worker_plugins if "mixsift" in name]
    prepared = logged(tmp_path, "prepared")
    assert (tmp_path / "happened").exists()
    assert 2 < len(prepared) == len(set(prepared))


@pytest.mark.parametrize(("inner", "top"), [("laplace", 5), ("auto", None)])
def test_a_killed_search_resumes_without_refitting(tmp_path, inner, top):
    formula = FORMULA if top else "y ~ a + b + c + (1 | g)"
    whole = search(tmp_path / "whole", inner, formula, top=top)
    work = logged(tmp_path / "whole", "scored")
    assert ("quadrature" in whole.method) == (inner == "auto")
    options = {"top": top, "checkpoint": tmp_path / "search.db"}
    (tmp_path / f"die-after-{len(work) * 2 // 3}").touch()
    process = SPAWN.Process(target=search, args=(tmp_path, inner, formula), kwargs=options)
    process.start()
    process.join()
    assert process.exitcode == 9
    assert_same(search(tmp_path, inner, formula, n_jobs=2, **options), whole)
    assert_same(search(tmp_path, inner, formula, **options), whole)
    assert sorted(logged(tmp_path, "scored")) == sorted(work)


@pytest.mark.parametrize("top", [None, 5])
def test_each_resume_under_a_time_limit_gains_ground(serial, tmp_path, top):
    options = {"top": top, "checkpoint": tmp_path / "search.db"}
    first, second = (search(tmp_path, time_limit=1e-6, **options) for _ in range(2))
    assert not second.proven
    assert "time limit" in second.summary()
    assert 0 < first.n_fitted < second.n_fitted < serial[top].n_fitted
    assert_same(search(tmp_path, **options), serial[top])


@pytest.fixture
def listening():
    """A process started in the background ignores Ctrl-C unless it asks for it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("listening")
@pytest.mark.parametrize(("top", "n_jobs"), [(None, 1), (None, 2), (5, 1), (5, 2)])
def test_ctrl_c_returns_what_was_found(serial, tmp_path, top, n_jobs):
    (tmp_path / "interrupt-after-8").touch()
    found = search(tmp_path, top=top, n_jobs=n_jobs)
    assert not found.proven
    assert "interrupted" in found.scope
    assert found.n_fitted < serial[top].n_fitted
    assert found.best.loglik == pytest.approx(found.table.loglik[0], abs=1e-4)


CHANGES = {
    "data": {"data": pairs().assign(e=lambda data: data.e.where(data.index > 0, 0))},
    "data or weights": {"weights": np.full(900, 2)},
    "formula": {"formula": "y ~ a + (1 | g)"},
    "family": {"family": "binomial(probit)"},
    "set of candidates": {"keep": ["b"]},
    "backend": {"inner": ms.Quadrature(points=5)},
    "criterion": {"criterion": "bic"},
    "top": {"top": 3},
}


@pytest.mark.parametrize("what", CHANGES)
def test_a_checkpoint_of_another_search_is_refused(tmp_path, what):
    path = tmp_path / "search.db"
    search(tmp_path, checkpoint=path, time_limit=1e-6)
    before = path.read_bytes()
    with pytest.raises(ms.MixsiftError, match=f"differs in its {what}"):
        search(tmp_path, checkpoint=path, **CHANGES[what])
    assert path.read_bytes() == before


def test_a_refused_search_does_not_spoil_the_path(tmp_path):
    with pytest.raises(ms.MixsiftError, match="criterion"):
        search(tmp_path, checkpoint=tmp_path / "search.db", criterion="bci")
    assert search(tmp_path, formula="y ~ a", checkpoint=tmp_path / "search.db", criterion="bic").proven


def test_other_files_are_never_overwritten(tmp_path):
    (tmp_path / "data.csv").write_text("y,x\n1,2\n")
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE people (name)")
    for path in (tmp_path / "data.csv", tmp_path / "other.db"):
        before = path.read_bytes()
        with pytest.raises(ms.MixsiftError, match="not a mixsift checkpoint"):
            search(tmp_path, checkpoint=path)
        assert path.read_bytes() == before


def test_bad_resources_are_named(tmp_path):
    with pytest.raises(ms.MixsiftError, match="cannot be used"):
        search(tmp_path, checkpoint=tmp_path / "missing" / "search.db")
    with pytest.raises(ms.MixsiftError, match="executor must be"):
        search(tmp_path, executor="dask")
