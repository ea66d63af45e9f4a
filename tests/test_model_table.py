"""Models side by side, and the files that a manuscript takes."""

import docx
import numpy as np
import pandas as pd
import pytest

import mixsift as ms
from mixsift.cli import main

SLEEP = ms.example("sleepstudy")
AWKWARD = r"[<b>$x_1$ & \input{a} | *α* 50%"


@pytest.fixture(scope="module")
def fit():
    return ms.fit("Reaction ~ Days + (Days | Subject)", SLEEP)


def test_the_cells_are_those_of_lmer(fit):
    cells = ms.table(fit, labels={"Days": "Night", "Subject": "Driver"}).frame.set_index("")
    # confint(lmerTest::lmer(Reaction ~ Days + (Days | Subject), sleepstudy)) by Satterthwaite's t, and VarCorr
    assert cells.loc["Night"].tolist() == ["10.47", "[7.21, 13.73]", "<0.001"]
    rows = ["SD: Driver, (Intercept)", "SD: Driver, Night", "SD: residual", "Groups: Driver", "Observations"]
    assert cells.loc[rows, "Model 1"].tolist() == ["24.74", "5.92", "25.59", "18", "180"]
    assert ms.table(fit, variances=True, digits=1).frame.set_index("").loc["Variance: residual", "Model 1"] == "654.9"


def test_only_the_means_coefficients_become_ratios():
    fit = ms.fit("rating ~ temp + contact + disp(temp)", ms.example("wine"), "ordinal")
    numbers, tidy = ms.table(fit).numbers.set_index("name"), fit.tidy(thresholds=True)
    columns = ["estimate", "lower", "upper"]
    np.testing.assert_allclose(numbers.loc[tidy.index[:2], columns], np.exp(tidy[columns][:2]))
    np.testing.assert_allclose(numbers.loc[tidy.index[2:], columns], tidy[columns][2:])
    assert ms.table(fit, ratios=False).numbers["estimate"][0] == fit.coef.iloc[0]


def test_a_ranking_and_a_ladder_give_their_models():
    ranking = ms.select("Reaction ~ Days + (Days | Subject)", SLEEP, n_jobs=1)
    numbers = ms.table(ranking, top=4).numbers.pivot(index="model", columns="name", values="estimate")
    np.testing.assert_allclose(numbers[["aic", "weight"]], ranking.table[["aic", "weight"]][:4])
    assert numbers["Days"].notna().tolist() == ["Days" in each for each in ranking.table["formula"][:4]]
    ladder = ms.build_up("Reaction ~ Days + (Days | Subject)", SLEEP)
    steps = ms.table(ladder, show="stars").frame.set_index("")
    assert steps.loc["Days"].tolist() == ["", "10.47***", "10.47***"]
    assert steps.loc["Likelihood ratio against the step before"].tolist() == ["", "116.5", "42.1"]


def test_criteria_that_cannot_be_compared_are_said_to_be(fit):
    assert "not all criteria" in ms.table(fit, ms.fit(fit.formula, SLEEP[5:])).notes[-1]
    assert "not all criteria" not in " ".join(ms.table({"a": fit, "b": fit}).notes)


def test_labels_stay_text_in_every_format(fit, tmp_path):
    table = ms.table(fit, names=["=1+1"], labels={"Days": AWKWARD}, title=AWKWARD)
    for suffix in "docx", "tex", "md", "html", "xlsx":
        table.export(tmp_path / f"t.{suffix}")
    word = [[each.text for each in row.cells] for row in docx.Document(tmp_path / "t.docx").tables[0].rows]
    assert word == [list(table.frame.columns), *table.frame.to_numpy().tolist()]
    latex = r"{[}$<$b$>$\$x\_1\$ \& \textbackslash{}input\{a\} $|$ {*}$\alpha${*} 50\%"
    assert f"\n {latex} " in (tmp_path / "t.tex").read_text("utf-8")
    assert r"| \[\<b\>\$x\_1\$ \& \\input{a} \| \*α\* 50% " in (tmp_path / "t.md").read_text("utf-8")
    assert "<b>" not in (tmp_path / "t.html").read_text("utf-8") + table._repr_html_()
    assert pd.read_excel(tmp_path / "t.xlsx", engine="openpyxl").columns[1] == "=1+1"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fit: ms.table(), "from 1 to 20"),
        (lambda fit: ms.table([fit] * 21), "from 1 to 20"),
        (lambda fit: ms.table(SLEEP), "not of a DataFrame"),
        (lambda fit: ms.table(fit, labels={"days": "x"}), "Did you mean 'Days'"),
        (lambda fit: ms.table(fit, fit, names=["a"]), "each of the 2"),
        (lambda fit: ms.table(fit, ratios=True), "logit or log"),
        (lambda fit: ms.table(fit).export("t.pdf"), r"must end in \.docx"),
        (lambda fit: fit.report("x.md"), r"must end in \.html"),
    ],
)
def test_what_cannot_be_done_is_named(fit, call, cause):
    with pytest.raises(ms.MixsiftError, match=cause):
        call(fit)


def test_the_command_line_writes_the_same_table(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared = ["--label", "Days=Night = day", "--df", "normal"]
    files = ["--save", "f.mixsift", "--model-table", "a.md", "--plot", "effects=e.pdf"]
    assert main(["fit", "example:sleepstudy", fit.formula, *shared, *files]) == 0
    assert main(["table", "f.mixsift", *shared, "--export", "b.md"]) == 0
    ms.table(fit, labels={"Days": "Night = day"}, df="normal").export("c.md")
    texts = {(tmp_path / f"{name}.md").read_text("utf-8") for name in "abc"}
    assert len(texts) == 1
    assert r"\[7.44, 13.50\]" in texts.pop()
    assert (tmp_path / "e.pdf").read_bytes().startswith(b"%PDF")


def test_repeated_measures_show_each_visits_sd():
    fit = ms.fit('Reaction ~ Days + repeated(Days | Subject, "arh1")', SLEEP[SLEEP.Days < 4])
    numbers, covariance = ms.table(fit).numbers.query("section == 'Variation'"), fit.residual_cov.to_numpy()
    sds = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(numbers["estimate"], [*sds, covariance[0, 1] / sds[0] / sds[1]])
