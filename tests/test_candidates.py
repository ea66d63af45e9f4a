"""The space of candidates, against the rules written out by brute force."""

import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mixsift as ms
from mixsift.formulas.parser import parse


def listed(formula, **options):
    return {str(each).removeprefix("y ~ ") for each in ms.candidates(formula, **options)}


def test_a_slope_appears_only_beside_its_fixed_term():
    formula, expected = "y ~ r + (1 + r | s)", {"1", "r", "1 + (1 | s)", "r + (1 | s)", "r + (1 + r | s)"}
    assert listed(formula) == expected
    assert listed(formula, marginality=False) == expected | {"1 + (1 + r | s)"}
    assert listed(formula, keep=["r", "(1 | s)"]) == {"r + (1 | s)", "r + (1 + r | s)"}
    assert listed(formula, correlations="both") == expected | {"r + (1 + r || s)"}


def test_offsets_stay_and_a_bar_without_intercept_needs_a_slope():
    assert listed("y ~ 0 + offset(o) + (0 + x | g)") == {"0 + offset(o)", "0 + offset(o) + (0 + x | g)"}


def test_a_smooth_is_absent_linear_or_smooth():
    assert listed("y ~ s(x, knots=2)") == {"1", "x", "s(x, knots=2)"}
    assert {"x + g + x:g", "s(x, knots=2) + g + x:g"} < listed("y ~ s(x, knots=2) * g")
    assert listed("y ~ s(x, knots=2)", keep="s(x)") == {"s(x, knots=2)"}


def test_rules_may_name_random_terms():
    assert listed("y ~ g + (1 | g)", exclusive=[["g", "(1 | g)"]]) == {"1", "g", "1 + (1 | g)"}
    assert listed("y ~ x + (1 | g)", together=[["x", "(1 | g)"]]) == {"1", "x + (1 | g)"}


def test_billions_are_counted_and_indexed_without_being_listed():
    space = ms.candidates(f"y ~ {' + '.join(f'x{j}' for j in range(1, 31))} + (1 + x1 | g)")
    assert len(space) == 2 * 2**30 + 2**29
    assert space[-1] == space.fullest
    assert len(ms.candidates("y ~ (a + b + c + d + e)^5")) == 7580  # The Dedekind number less one.


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": ["agee"]}, "Did you mean 'age'"),
        ({"keep": ["(1 | h)"]}, "not part of a random term"),
        ({"keep": ["age", "sex"], "max_terms": 1}, "No candidate"),
        ({"exclusive": [["age"]]}, "two or more"),
    ],
)
def test_impossible_shapes_are_refused(options, cause):
    with pytest.raises(ms.MixsiftError, match=cause):
        ms.candidates("y ~ age + sex + (1 | g)", **options)


TERMS = ["a", "b", "c", "d", "a:b", "a:c", "b:c", "a:b:c"]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_the_space_is_exactly_the_subsets_that_meet_the_rules(data):
    terms = data.draw(st.lists(st.sampled_from(TERMS), min_size=2, max_size=7, unique=True))
    pairs = st.lists(st.lists(st.sampled_from(terms), min_size=2, max_size=3, unique=True), max_size=2)
    options = {
        "keep": data.draw(st.lists(st.sampled_from(terms), max_size=1)),
        "marginality": data.draw(st.booleans()),
        "max_terms": data.draw(st.none() | st.integers(0, 5)),
        "exclusive": data.draw(pairs),
        "together": data.draw(pairs),
    }

    def allowed(chosen):
        margins = {low for high in chosen for low in terms if set(low) < set(high)} if options["marginality"] else set()
        return (
            margins | set(options["keep"]) <= chosen
            and (options["max_terms"] is None or len(chosen) <= options["max_terms"])
            and all(len(chosen & set(rule)) <= 1 for rule in options["exclusive"])
            and all(len(chosen & set(rule)) in (0, len(rule)) for rule in options["together"])
        )

    subsets = (set(each) for size in range(len(terms) + 1) for each in itertools.combinations(terms, size))
    expected = sorted(sorted(each) for each in subsets if allowed(each))
    if not expected:
        with pytest.raises(ms.MixsiftError, match="No candidate"):
            ms.candidates(f"y ~ {' + '.join(terms)}", **options)
        return
    space = ms.candidates(f"y ~ {' + '.join(terms)}", **options)
    assert list(space) == space[:]
    assert sorted(sorted(":".join(sorted(term)) for term in parse(str(each)).fixed[1:]) for each in space) == expected


def test_all_pairs_of_many_variables_are_counted_under_a_size_limit():
    formula = f"y ~ ({' + '.join(f'x{at}' for at in range(20))})^2"
    sizes = [(mains, pairs) for mains in range(5) for pairs in range(5 - mains)]
    expected = sum(math.comb(20, mains) * math.comb(math.comb(mains, 2), pairs) for mains, pairs in sizes)
    assert len(ms.candidates(formula, max_terms=4)) == expected
    with pytest.raises(ms.MixsiftError, match=r"at least 10\^57 candidates"):
        ms.candidates(formula)
