"""Text, HTML, plots and exported tables."""

import base64
import io
import os
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib import pyplot
from rich.cells import cell_len

import mixsift as ms
from mixsift.report import export
from mixsift.report.document import Facts, Section, Table
from mixsift.report.text import render

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore:Glyph .* missing")
MARKUP, MATHS, FORMULA = "<script>alert(1)</script>", r"$\bad{$ 5", "=1+1"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    group, x, kind = np.repeat(np.arange(15), 12), rng.normal(size=180), rng.integers(4, size=180)
    eta = x + kind + rng.normal(size=15)[group]
    return pd.DataFrame(
        {
            "y": eta + rng.normal(size=180),
            "yes": eta + rng.logistic(size=180) > 1.5,
            "grade": pd.cut(eta + rng.logistic(size=180), [-99, 0.5, 2.5, 99], labels=["_low", MATHS, "高"]),
            "x": x,
            "noise": np.where(np.arange(180) % 30, rng.normal(size=180), np.nan),
            FORMULA: pd.Categorical.from_codes(kind, ["\x1b[31m红色", MARKUP, MATHS, "a very long label " * 8]),
            "g": [f"学校 {each} $_$" for each in group],
            "w": rng.integers(1, 4, 180),
        }
    )


@pytest.fixture(scope="module")
def ranking(data):
    return ms.select(f"y ~ x + noise + `{FORMULA}` + (1 | g)", data, criterion="bic")


@pytest.mark.parametrize("width", [40, 60, 80, 120])
def test_text_fits_the_width_and_loses_nothing(ranking, width):
    text, whole = render(ranking.sections(), width), render(ranking.sections(), 10_000)
    assert max(map(cell_len, text.splitlines())) <= width
    assert "\x1b" not in text
    assert {word for word in whole.split() if len(word) < 12 and set(word) != {"-"}} <= set(text.split())


def test_a_long_formula_moves_below_its_row_and_breaks_before_a_term():
    table = pd.DataFrame({"n": [1], "formula": ["y ~ alpha + beta + gamma + (1 + alpha | site)"], "aic": [1.0]})
    lines = render([Section("T", [Table(table), Facts([("名", "值")])])], 36).splitlines()
    assert lines[2:] == [
        "n   aic",
        "    formula",
        "1  1.00",
        "    y ~ alpha + beta + gamma",
        "    + (1 + alpha | site)",
        "",
        "名: 值",
    ]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text, self.code = set(), [], "", ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text
        self.code += text * (self.lasttag == "code")


def reported(result, tmp_path, **options):
    result.report(tmp_path / "report.html", **options)
    return Page((tmp_path / "report.html").read_text("utf-8"))


def test_notebook_html_keeps_labels_as_text(ranking):
    for result in ranking, ranking.best, ranking.summary():
        page = Page(result._repr_html_())
        assert "table" in page.tags
        assert "script" not in page.tags
        assert MARKUP in page.text


def test_the_report_is_complete_and_self_contained(ranking, data, tmp_path):
    page = reported(ranking, tmp_path, title=MARKUP, command="mixsift select 'a\nb'")
    assert "script" not in page.tags
    for expected in "174 of 180", f"{ranking.best.bic:.2f}", "16 candidate models", "(BIC)", ms.__version__, MARKUP:
        assert expected in page.text
    pictures = [link.removeprefix("data:image/svg+xml;base64,") for link in page.links if not link.startswith("#")]
    texts = ["".join(ElementTree.fromstring(base64.b64decode(each, validate=True)).itertext()) for each in pictures]
    assert len(texts) == 7
    assert MATHS in texts[2]
    assert "学校 3 $_$" in texts[4]
    assert not pyplot.get_fignums()
    again = {"data": data}
    exec(page.code, again)
    pd.testing.assert_frame_equal(again["result"].table, ranking.table)


def rerun(result, data, **names):
    names |= {"ms": ms, "data": data}
    exec(result._account().call, names)
    return names["result"]


def test_the_call_of_a_row_keeps_the_rows_and_method_of_its_search(ranking, data):
    assert "noise" not in ranking.best.formula
    assert rerun(ranking.best, data).loglik == pytest.approx(ranking.best.loglik, abs=1e-6)
    weights = data["w"].to_numpy()
    search = ms.select(
        "yes ~ x + noise + (1 | g)",
        data,
        "binomial",
        backend=ms.Quadrature(5),
        weights=weights,
        event=False,
        max_terms=1,
    )
    pd.testing.assert_frame_equal(rerun(search, data, weights=weights).table, search.table)
    pd.testing.assert_series_equal(rerun(search.best, data, weights=weights).coef, search.best.coef, atol=1e-4)


def test_the_grid_shows_the_terms_of_each_model(ranking):
    above, grid = ranking.plot(models=8).axes
    names = [each.get_text() for each in grid.get_yticklabels()]
    filled = grid.collections[0].get_array().min(axis=2) < 0.5
    for formula, column in zip(ranking.table["formula"][:8], filled.T, strict=True):
        assert set(np.array(names)[column]) == set(formula.removeprefix("y ~ ").split(" + ")) - {"1"}
    assert [bar.get_height() for bar in above.patches] == list(ranking.table["weight"][:8])


def test_the_plots_draw_the_numbers_of_the_tables(ranking):
    best = ranking.best
    bars = ranking.plot("importance").axes[0].patches
    assert [bar.get_width() for bar in bars] == list(ranking.importance()["importance"][:4])
    forest = np.array(best.plot().axes[0].collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(forest, best.tidy()[["lower", "upper"]][1:])
    np.testing.assert_allclose(
        best.plot("groups").axes[0].lines[1].get_xdata()[::-1], np.sort(best.ranef()["estimate"])
    )
    curve = best.plot("effects", variable="x").axes[0].lines[0]
    np.testing.assert_allclose(curve.get_ydata(), best.marginal_means("x", at={"x": curve.get_xdata()})["estimate"])
    np.testing.assert_allclose(best.plot("residuals").axes[0].lines[1].get_ydata(), best.residuals("quantile"))


def test_category_probabilities_have_a_line_each_and_weights_count_rows(data):
    fit = ms.fit(f"grade ~ x + `{FORMULA}`", data, weights="w")
    figure = fit.plot("effects", variable="x", by=FORMULA)
    figure.savefig(io.BytesIO())
    assert len(figure.axes) == 4
    assert [each.get_text() for each in figure.legends[0].get_texts()] == ["_low", MATHS, "高"]
    np.testing.assert_allclose(sum(line.get_ydata() for line in figure.axes[2].lines if line.get_marker() != "|"), 1)
    assert len(fit.plot("residuals").axes[0].lines[1].get_ydata()) == data["w"].sum()


def test_a_separated_coefficient_is_marked_and_not_drawn(data):
    axes = ms.fit("yes ~ x + sure", data.assign(sure=data["yes"] & (data["w"] == 1)), "binomial").plot().axes[0]
    assert [each.get_text() for each in axes.texts] == ["no finite estimate"]
    assert list(np.isnan(axes.lines[1].get_xdata())) == [False, True]


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("residual", {}, "Did you mean 'residuals'"),
        ("ranking", {"model": 3}, "Did you mean 'models'"),
        ("ranking", {"models": 1000}, "from 1 to 60"),
        ("effects", {"variable": "z"}, "no predictor 'z'"),
    ],
)
def test_a_wrong_plot_option_is_named(ranking, kind, options, cause):
    with pytest.raises(ms.MixsiftError, match=cause):
        ranking.plot(kind, **options)
    assert not pyplot.get_fignums()


def test_exports_hold_the_whole_ranking(ranking, tmp_path):
    ranking.export(tmp_path / "r.csv")
    ranking.export(tmp_path / "r.xlsx")
    sheets = pd.read_excel(tmp_path / "r.xlsx", sheet_name=None, engine="openpyxl")
    for found in pd.read_csv(tmp_path / "r.csv"), sheets["ranking"]:
        assert list(found["formula"]) == list(ranking.table["formula"])
        np.testing.assert_allclose(found["bic"], ranking.table["bic"], rtol=1e-15)
    assert list(sheets["fixed effects"]["term"]) == list(ranking.best.coef.index)
    with pytest.raises(ms.MixsiftError, match=r"\.csv or \.xlsx"):
        ranking.export(tmp_path / "r.xls")


def test_no_cell_is_a_formula(tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "{=A1}", "<r><t>a</t></r>", "a\r=1", "-1"]
    table = pd.DataFrame({"=name": texts, "value": -1.5})
    export.export({"a/b": table, "A:B": table}, tmp_path / "t.xlsx")
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    assert book.sheetnames == ["a b", "A B 2"]
    assert {each.data_type for each in book["a b"]["A"]} == {"s"}
    assert [each.value for each in book["a b"]["A"]][:9] == ["=name", *texts[:8]]
    export.export({"t": table}, tmp_path / "t.csv")
    found = pd.read_csv(tmp_path / "t.csv")
    assert list(found["'=name"]) == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert set(found["value"]) == {-1.5}


def test_a_notebook_shows_each_plot_once():
    import nbclient
    import nbformat

    cells = [
        "import mixsift as ms\nfit = ms.fit('Reaction ~ Days', ms.example('sleepstudy'))\nfit.plot()",
        "figure = fit.plot('effects')",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in cells])
    nbclient.NotebookClient(notebook).execute(
        env=os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    )
    assert [sum("image/png" in each.get("data", ()) for each in cell.outputs) for cell in notebook.cells] == [1, 1]


def test_the_report_says_why_candidates_are_flagged(data, tmp_path):
    ranking = ms.select("noise ~ 1 + (1 | g)", data.assign(noise=np.resize([0.5, 1.5, 3], 180)))
    assert ranking.table["status"][1] == "singular"
    assert ranking.table["note"][1] in reported(ranking, tmp_path).text


@pytest.mark.slow
def test_the_report_opens_with_the_answer_in_a_readers_words(data, tmp_path):
    ranking = ms.select("y ~ x + noise + (1 | g)", data, keep=["(1 | g)"], max_terms=1)
    text = reported(ranking, tmp_path, include={"Means": ranking.best.marginal_means("x")}).text.partition(
        "Best model"
    )[2]
    opening, _, rest = text.partition("Fullest model")
    assert opening.startswith(ranking.best.formula)
    for expected in (
        f"{ranking.table['weight'][0]:.0%} of the weight",
        f"{ranking.best.tidy()['estimate']['x']:.4g}",
        "Means are",
    ):
        assert expected in opening
    assert "174 observations from 15 groups defined by g" in rest
    assert "Every candidate included (1 | g) and had at most 1 fixed term." in rest
    assert not any(name in text for name in ("n_params", "n_models", "ml_se"))


def test_an_interaction_is_drawn_as_one_with_the_marginal_means(data):
    fit = ms.fit("y ~ yes*factor(w) + x + (1 | g)", data)
    joint, alone = fit.plot("effects").axes
    assert (joint.get_xlabel(), joint.get_legend().get_title().get_text(), alone.get_xlabel()) == ("w", "yes", "x")
    assert {line.get_linestyle() for line in joint.lines} == {"-"}
    drawn = np.concatenate([line.get_ydata() for line in joint.lines])
    np.testing.assert_allclose(drawn, fit.marginal_means("w", by="yes")["estimate"])
    panels = fit.plot("effects", variable="w", by=["yes", "x"]).axes
    assert [each.get_title() for each in panels] == [
        f"x = {round(each, 1):zg}" for each in data["x"].quantile([0.1, 0.5, 0.9], interpolation="nearest")
    ]


def test_many_groups_name_their_extremes():
    rng = np.random.default_rng(0)
    fit = ms.fit(
        "y ~ 1 + (1 | g)", {"g": np.arange(600).repeat(3), "y": rng.normal(size=600).repeat(3) + rng.normal(size=1800)}
    )
    axes, best = fit.plot("groups").axes[0], fit.ranef().nlargest(3, "estimate")["level"]
    assert axes.texts[0].get_text() == f"Highest: {', '.join(best)}"
    np.testing.assert_allclose(axes.lines[1].get_ydata(), np.sort(fit.ranef()["estimate"]))


@pytest.mark.parametrize("width", [50, 60, 70, 80])
def test_text_keeps_names_whole_and_limits_together(width):
    name = "treatmentPlacebo:visitWeek12"
    table = pd.DataFrame(
        1.2345, pd.Index([name], name="term"), ["estimate", "se", "df", "statistic", "p", "lower", "upper"]
    )
    lines = render([Section("T", [Table(table)])], width).splitlines()
    assert any(name in line for line in lines)
    assert all(("lower" in line) == ("upper" in line) for line in lines)


def test_a_singular_fit_names_what_is_at_the_boundary(data):
    flat = data.assign(y=np.resize([0.5, 1.5, 3], 180))
    assert "the variance of (Intercept) is zero" in " ".join(ms.fit("y ~ 1 + (1 | g)", flat).summary().split())
    wine = ms.fit("rating ~ temp*contact + (1 + temp | judge)", ms.example("wine"), "ordinal", backend="laplace")
    assert "the correlation of (Intercept) with tempwarm is +1" in " ".join(wine.summary(checks=False).split())
