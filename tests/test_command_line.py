"""The commands, as a shell or a script sees them."""

import csv
import inspect
import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import mixsift as ms
from mixsift.cli import commands, main, values
from mixsift.cli.parser import COMMANDS, build_parser

ROOT = Path(__file__).parent.parent
FORMULA = "Reaction ~ Days + (Days | Subject)"
SLEEP = f'example:sleepstudy "{FORMULA}"'


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        found = main(shlex.split(command))
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else out

    return run


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mixsift", "select", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert "examples:" in done.stdout
    assert "mixsift.cli" in done.stderr
    assert not re.search("pandas|numba|numpy", done.stderr)


@pytest.mark.parametrize(
    ("call", "command"),
    [
        *[(call, call) for call in ("fit", "select", "candidates")],
        ("build_up", "build-up"),
        ("fit_curve", "curve"),
        ("select_curve", "curve"),
        ("read", "columns"),
        ("Quadrature", "fit"),
        ("PyMC", "select"),
    ],
)
def test_every_python_option_has_a_flag(call, command):
    flags = {flag.dest for group in COMMANDS[command].groups for flag in group.flags}
    spelt_otherwise = {"formula", "data", "path", "functions", "curve", "references"}
    assert set(inspect.signature(getattr(ms, call)).parameters) - spelt_otherwise <= flags


def test_the_manual_lists_every_flag_and_its_commands_parse():
    manual = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    flags = {flag.name for command in COMMANDS.values() for group in command.groups for flag in group.flags}
    assert flags <= set(re.findall(r"--[a-z-]+", manual.replace("--no-", "--")))
    lines = re.findall(r"^mixsift (.*?)(?: >.*)?$", manual.replace("\\\n", ""), re.MULTILINE)
    assert {build_parser().parse_args(shlex.split(line)).command for line in lines} == set(COMMANDS)


@pytest.mark.parametrize(
    "example", [each for name in ("fit", "build-up", "candidates", "columns") for each in COMMANDS[name].examples[:1]]
)
def test_examples_of_the_help_run(run, example):
    assert re.search("Days|race", run(example))


def test_select_prints_the_ranking_and_the_winner_within_the_terminal(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    text = run(f"select {SLEEP} --importance --average --stability 3")
    assert all(title in text for title in ("Ranking", "Fixed effects", "Importance", "Model average", "Stability"))
    assert max(map(len, text.splitlines())) <= 60


def test_json_and_csv_hold_the_numbers_of_the_python_call(run):
    expected = ms.select(FORMULA, ms.example("sleepstudy"), criterion="bic", keep=["Days"])
    found = strict_json(run(f"select {SLEEP} --criterion bic --keep Days --format json"))
    assert [row["bic"] for row in found["tables"]["ranking"]] == pytest.approx(expected.table["bic"].tolist())
    assert found["best"]["coef"] == pytest.approx(expected.best.coef.to_dict())
    rows = list(csv.DictReader(io.StringIO(run(f"select {SLEEP} --criterion bic --keep Days --format csv"))))
    assert [row["formula"] for row in rows] == expected.table["formula"].tolist()


def test_json_has_null_for_what_is_not_finite(run):
    Path("few.csv").write_text("y,x\n1.5,1\n2.5,2\n2.25,3\n")
    assert strict_json(run('fit few.csv "y ~ x" --format json'))["aicc"] is None


def test_flags_declare_levels_and_reference(run):
    Path("doses.csv").write_text("y;dose\n" + "".join(f"{row},5;{row % 3}\n" for row in range(12)) + "-99;1\n")
    found = strict_json(run('fit doses.csv "y ~ dose" --reference dose=2 --missing y=-99 --no-reml --format json'))
    assert found["coef"] == pytest.approx({"(Intercept)": 7, "dose0": -2, "dose1": -1})
    assert found["n_dropped"] == 1
    assert "REML" not in found["method"]


def test_a_saved_search_shows_and_exports_again(run):
    first = run(f"select {SLEEP} --save search.mixsift --checkpoint scores.db --format csv")
    assert run("show search.mixsift --format csv --export table.csv") == first
    assert Path("table.csv").read_bytes().decode("utf-8-sig") == first
    assert "importance" in run("show search.mixsift --format csv --table importance")


def test_the_report_names_its_command(run):
    run('fit example:sleepstudy "Reaction ~ Days" --report fit.html --title Sleep')
    assert "mixsift fit example:sleepstudy" in Path("fit.html").read_text(encoding="utf-8")


def test_several_formulas_are_ranked_as_they_are(run):
    assert len(run('select example:sleepstudy "Reaction ~ Days" "Reaction ~ 1" --format csv').splitlines()) == 3


def test_curve_fits_one_or_ranks_several(run):
    one = strict_json(run('curve example:sleepstudy "Reaction ~ a + b*Days" --bounds b=:5 --format json'))
    assert one["params"]["b"] == pytest.approx(5)
    several = strict_json(run('curve example:sleepstudy "Reaction ~ Days" --curve "exp1,a + b*Days" --format json'))
    assert len(several["tables"]["ranking"]) == 2


def test_a_search_on_a_local_dask_cluster(run):
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "n_workers": 1, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        remote = strict_json(run(f"select {SLEEP} --format json --scheduler {cluster.scheduler_address}"))
        assert cluster.scheduler.n_tasks > 0
    assert remote["best"]["loglik"] == pytest.approx(-875.9697, abs=1e-3)  # lmer(..., REML = FALSE)


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ('fit example:sleepstudy "Reaction ~ Dyas"', 1, "Did you mean 'Days'"),
        ('fit example:sleepstudy "Reaction ~ Days +* Subject"', 1, r"\^"),
        ('fit example:sleep "y ~ x"', 1, "no example 'sleep'"),
        ('fit example:contraception "livch ~ age" --family ordinal', 1, "--ordered COLUMN="),
        ('fit absent.csv "y ~ x"', 1, "no file absent.csv"),
        ('fit . "y ~ x"', 1, "folder"),
        ('fit dirty.csv "y ~ x"', 1, "'oops' in row 2.*--missing"),
        ('fit dirty.csv "y ~ 1" --export dirty.csv', 1, "overwrite the input"),
        (f"select {SLEEP} --report nowhere/a.html", 1, "no folder"),
        (f"select {SLEEP} --format csv --table rankng", 1, "Did you mean 'ranking'"),
        (f"fit {SLEEP} --backend laplace --points 5", 1, "--points needs --backend quadrature"),
        ("show dirty.csv", 1, "dirty.csv"),
        (f"fit {SLEEP} --famly gaussian", 2, "Did you mean --family"),
        (f"select {SLEEP} --top 0", 2, "whole number from 1"),
        ("fit example:sleepstudy Reaction ~ Days", 2, "quotes"),
        ("", 2, "COMMAND"),
    ],
)
def test_bad_input_gets_one_message(run, command, status, message):
    Path("dirty.csv").write_text("y,x\n1.5,1\n2.5,oops\n3.5,3\n1.5,4\n")
    said = run(command, status)
    assert re.search(message, said)
    assert said.count("mixsift: ") == 1


def test_an_unexpected_error_shows_no_traceback_unless_asked(run, monkeypatch):
    monkeypatch.setattr(commands, "run", lambda options: 1 / 0)
    assert "ZeroDivisionError" in run(f"fit {SLEEP}", 70)
    with pytest.raises(ZeroDivisionError):
        run(f"fit {SLEEP} --traceback")


def test_labels_stay_text(run):
    Path("odd.csv").write_text("y,=g\n1.5,a\n2.5,\x1b[31mb\n3.5,a\n2,\x1b[31mb\n")
    assert "\x1b" not in run('fit odd.csv "y ~ `=g`"') + run('fit odd.csv "y ~ log(`=g`)"', 1)
    assert "\n'=g," in run("columns odd.csv --format csv")


def test_commas_inside_an_item_do_not_split_it():
    assert values.items('poly(x, 2), `a,b`, "low, very",(0,10]') == ["poly(x, 2)", "`a,b`", "low, very", "(0,10]"]
