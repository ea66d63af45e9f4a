"""Formulas mean what they mean in R. Expected terms and names are R's `terms` and `model.matrix`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mixsift as ms
from mixsift.formulas.design import Design
from mixsift.formulas.parser import parse

DATA = pd.DataFrame(
    {
        "y": np.sin(np.arange(12.0)),
        "x": [0.5, 1, 2, 3.5, 4, 6, 7, 7.5, 9, 10, 12, 15],
        "k": np.arange(12),
        "a": list("pq") * 6,
        "b": ["apple", "apple", "Banana", "Banana", "cherry", "cherry"] * 2,
        "flag": [True, False, False] * 4,
    }
)


def matrix(formula, data=DATA, **options):
    design = Design(parse(formula, data.columns), data, **options)
    columns = design.coder.columns(design.formula.fixed)
    return pd.DataFrame(design.matrix(columns), columns=[column.name for column in columns])


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("y ~ a*b", "y ~ a + b + a:b"),
        ("y ~ (a + b + c)^2 - a:c", "y ~ a + b + c + a:b + b:c"),
        ("y ~ a/b/c", "y ~ a + a:b + a:b:c"),
        ("y ~ (a + b)/c", "y ~ a + b + a:b:c"),
        ("y ~ a + b %in% a", "y ~ a + a:b"),
        ("y ~ a:b + b:a + a", "y ~ a + a:b"),
        ("y ~ -1 + x", "y ~ 0 + x"),
        ("y ~ x + -1", "y ~ 0 + x"),
        ("y ~ (x - 1)", "y ~ 0 + x"),
        ("y ~ 0 + x + 1", "y ~ x"),
        ("y ~ x^2", "y ~ x"),
        ("y ~ x + (x | g)", "y ~ x + (1 + x | g)"),
        ("y ~ (x - 1 || g)", "y ~ 1 + (0 + x || g)"),
        ("y ~ (a*b | g)", "y ~ 1 + (1 + a + b + a:b | g)"),
        ("y ~ (1 | a/b/c)", "y ~ 1 + (1 | a) + (1 | b:a) + (1 | c:b:a)"),
        ("cbind(k,n-k)~offset(log(n))+I(x**2)", "cbind(k, n - k) ~ I(x^2) + offset(log(n))"),
        ("y/n ~ log (x)", "I(y/n) ~ log(x)"),
        ("体重 ~ größe + Sepal.Length + class + `a b)` + `x`", "体重 ~ größe + Sepal.Length + class + `a b)` + x"),
    ],
)
def test_terms(text, printed):
    assert str(parse(text)) == printed
    assert parse(printed) == parse(text)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ b", ["(Intercept)", "bBanana", "bcherry"]),
        ("y ~ 0 + a + b", ["ap", "aq", "bBanana", "bcherry"]),
        ("y ~ 0 + flag", ["flagFALSE", "flagTRUE"]),
        ("y ~ x:flag", ["(Intercept)", "x:flagFALSE", "x:flagTRUE"]),
        ("y ~ a/x", ["(Intercept)", "aq", "ap:x", "aq:x"]),
        ("y ~ a:x + a:flag", ["(Intercept)", "ap:x", "aq:x", "ap:flagTRUE", "aq:flagTRUE"]),
        ("y ~ relevel(b, 'cherry')", ["(Intercept)", 'relevel(b, "cherry")apple', 'relevel(b, "cherry")Banana']),
        ("y ~ . - b - flag - k", ["(Intercept)", "x", "aq"]),
    ],
)
def test_columns(formula, names):
    assert list(matrix(formula)) == names


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("I(k^2)", DATA.k**2),
        ("I(-k^2)", -(DATA.k**2)),
        ("I(3 * k %% 2)", 3 * (DATA.k % 2)),
        ("log(x, 2)", np.log2(DATA.x)),
        ("I(x > 2 & k < 6)", (DATA.x > 2) & (DATA.k < 6)),
        ("I(!k %in% 2:4)", ~DATA.k.isin([2, 3, 4])),
        ("I(b == 'cherry')", DATA.b == "cherry"),
        ("scale(x)", (DATA.x - DATA.x.mean()) / DATA.x.std()),
        ("I(x - mean(x))", DATA.x - DATA.x.mean()),
    ],
)
def test_expressions(expression, expected):
    np.testing.assert_allclose(matrix(f"y ~ {expression}").iloc[:, 1], expected.astype(float))


@pytest.mark.parametrize(
    ("basis", "third_row"),
    [
        # R: library(splines); basis[3, ]
        ("poly(x, 3)", [-0.2977326648, 0.1237082439, 0.1374251979]),
        ("bs(x, df = 5)", [0.622125, 0.2021896552, 0.0093103448, 0, 0]),
        ("bs(x, knots = c(3, 8), degree = 2)", [0.72, 0.12, 0, 0]),
        ("ns(x, 3)", [-0.108930741, 0.3068637703, -0.1886226845]),
    ],
)
def test_bases_are_those_of_r(basis, third_row):
    np.testing.assert_allclose(matrix(f"y ~ 0 + {basis}").iloc[2], third_row, atol=1e-9)


def test_nullable_columns_and_unused_levels():
    data = DATA.assign(
        k=pd.array([None, *range(11)], "Int64"),
        a=DATA.a.astype("string"),
        b=pd.Categorical(DATA.b, ["unused", "cherry", "apple", "Banana"]),
        flag=DATA.flag.astype("boolean"),
    )
    found = matrix("y ~ scale(k) + a + b + flag", data)
    assert list(found) == ["(Intercept)", "scale(k)", "aq", "bapple", "bBanana", "flagTRUE"]
    assert len(found) == 11


def test_only_listed_functions_and_those_handed_in_run(tmp_path):
    target = tmp_path / "written"
    for formula in (f"y ~ open('{target}', 'w')", "y ~ __import__('os')", "y ~ I(x.__class__)", "y ~ I(x[0])"):
        with pytest.raises(ms.MixsiftError):
            ms.fit(formula, DATA)
    assert not target.exists()
    np.testing.assert_allclose(matrix("y ~ 0 + half(x)", functions={"half": lambda x: x / 2}).iloc[:, 0], DATA.x / 2)


@pytest.mark.parametrize(
    ("text", "cause", "caret"),
    [
        ("y ~ x +", "missing after", 6),
        ("y ~ x + * z", "missing before", 8),
        ("y ~ a b", "backticks", 6),
        ("y ~ (1 | g", "never closed", 4),
        ("y ~ x | g", "needs parentheses", 6),
        ("y ~ x (1 | g)", r"\+ is missing", 6),
        ("y ~ (0 | g)", "no effects", 5),
        ("y ~ x:(1 | g)", "on its own", 7),
        ("y ~ (1 | g | h)", "on its own", 5),
        ("y ~ 2*x", "Only 0 and 1", 4),
    ],
)
def test_syntax_errors_point_at_the_place(text, cause, caret):
    with pytest.raises(ms.MixsiftError, match=cause) as raised:
        parse(text)
    assert str(raised.value).splitlines()[-1] == " " * (2 + caret) + "^"


@pytest.mark.parametrize(
    "text",
    [
        "y ~ " + "x + " * 10_000 + "x",
        "y ~ " + "(" * 500 + "x" + ")" * 500,
        "y ~ " + "*".join(f"x{j}" for j in range(40)),
        "y ~ (" + "+".join(f"x{j}" for j in range(200)) + ")^50",
        "y ~ " + ":".join(f"x{j}" for j in range(2000)),
        "y ~ (1 + " + "+".join(f"x{j}" for j in range(40)) + " | g)",
        "y ~ " + "+".join(f"x{j}" for j in range(900)),
    ],
    ids=["length", "nesting", "products", "power", "chain", "structures", "candidates"],
)
def test_formulas_past_the_limits_are_refused(text):
    with pytest.raises(ms.MixsiftError, match="limit"):
        ms.candidates(text)


PIECES = [
    "x",
    "z",
    "`a b`",
    "log",
    "I",
    "1",
    "0",
    "2",
    "(",
    ")",
    "+",
    "-",
    "*",
    ":",
    "/",
    "^",
    "|",
    "||",
    ",",
    "~",
    "=",
]


@settings(max_examples=600, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join) | st.text(max_size=12))
def test_any_text_parses_back_or_is_refused_clearly(right):
    try:
        printed = str(parse(f"y ~ {right}", ["y", "w"]))
    except ms.MixsiftError:
        return
    again = parse(printed)
    assert set(map(frozenset, again.fixed)) == set(map(frozenset, parse(f"y ~ {right}", ["y", "w"]).fixed))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=8).filter(lambda name: name not in ("y", ".")))
def test_any_column_name_prints_as_text_that_parses_back(name):
    formula = parse("y ~ .", ["y", name])
    assert parse(str(formula)) == formula
    assert list(Design(formula, pd.DataFrame({"y": [1.0, 2], name: [3.0, 5]})).frame) == ["y", name]
