"""What a report says of a problem: its rows, its methods in words, and the call that poses it again."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from mixsift.backends.protocol import Backend
from mixsift.data.frames import Labels, is_dates, labels, values
from mixsift.errors import listing
from mixsift.formulas.terms import Formula
from mixsift.formulas.variables import all_variables, columns_used
from mixsift.model.estimate import PROPAGATED
from mixsift.model.problem import Problem
from mixsift.report.calls import Source
from mixsift.report.document import Facts, Section, Table
from mixsift.report.text import cell
from mixsift.results.saving.models import credit
from mixsift.results.saving.standins import backend_state, recorded_calls
from mixsift.storage.values import scalar

_LEVELS_LISTED = 12
_FAMILIES = {
    "betabinomial": "beta-binomial",
    "compois": "Conway-Maxwell-Poisson",
    "gaussian": "Gaussian",
    "genpoisson": "generalised Poisson",
    "negbin": "negative binomial",
    "negbin1": "negative binomial with linear variance",
    "ordbeta": "ordered beta",
    "ordinal": "cumulative ordinal",
    "poisson": "Poisson",
    "student": "Student's t",
    "tweedie": "Tweedie",
}
_PRINCIPLES = {"ML": "maximum likelihood", "REML": "restricted maximum likelihood"}


def data_section(problem: Problem) -> Section:
    """The rows used and dropped, and what each column holds on the rows used."""
    design = problem.design
    missing = listing(f"{name} ({count:,})" for name, count in design.missing.items())
    facts = {
        "Source": credit(design),
        "Rows used": f"{design.n:,} of {design.n + design.n_dropped:,}",
        "Rows dropped": f"{design.n_dropped:,}" + f", for want of a value in {missing}" * bool(missing),
        "Weights": design.weights is not None
        and f"{problem.design.weights_name or 'given'}; their sum is {design.weights.sum():,g}",
    }
    frame, formula = design.frame, design.formula
    roles = dict.fromkeys(frame, "predictor")
    for role, names in [
        ("offset", formula.every_offset),
        ("group", [name for group in formula.groups for name in group]),
        ("predictor", formula.predictors),
        ("response", [formula.response]),
    ]:
        roles |= dict.fromkeys(columns_used(names, frame), role)
    groups = {name for group in formula.groups for name in group}
    rows = [(name, role, _contents(frame[name], role == "group" or name in groups)) for name, role in roles.items()]
    table = pd.DataFrame(rows, columns=["column", "role", "values"])
    return Section("Data", [Facts([(name, value) for name, value in facts.items() if value]), Table(table)])


def _contents(series: pd.Series, is_group: bool) -> str:
    series = series.dropna()
    if is_dates(series) and not is_group:
        return f"{series.min()} to {series.max()}"
    found = labels(series) if is_group or pd.api.types.is_bool_dtype(series) else values(series)
    if not isinstance(found, Labels):
        numbers = found.astype(float)
        return (
            f"{numbers.min():.6g} to {numbers.max():.6g}; mean {cell(numbers.mean())}, SD {cell(numbers.std(ddof=1))}"
        )
    found = found.used()
    counts = pd.Series(found.codes).value_counts().sort_index()
    if is_group:
        sizes = " to ".join(dict.fromkeys([f"{counts.min():,}", f"{counts.max():,}"]))
        return f"{len(counts):,} groups of {sizes} rows"
    levels = (f"{level} ({count:,})" for level, count in zip(found.levels, counts, strict=True))
    return "in order: " * found.ordered + listing(levels, _LEVELS_LISTED)


def problem_options(problem: Problem, families: list[str]) -> dict[str, Any]:
    """The arguments that `fit` and `select` share, None where the default serves."""
    functions = dict.fromkeys(call["function"] for call in recorded_calls(problem.design))
    return {
        "weights": None if problem.design.weights is None else problem.design.weights_name or Source("weights"),
        "correlated_logits": problem.correlated_logits or None,
        **{name: scalar(value) for name, value in problem.response_options(families).items()},
        "functions": {name: Source(name.replace(".", "_")) for name in functions} or None,
    }


def backend_argument(backend: Backend, points: int | None = None) -> str | None:
    """`points` pins the approximation of a ranking's row, which a lone fit might choose otherwise."""
    state = backend_state(backend)
    if points is not None and state["name"] in ("auto", "quadrature"):
        return {1: "laplace", PROPAGATED: "propagation"}.get(points) or Source(f"ms.Quadrature(points={points})")
    if state["name"] is None:
        return Source(f"{state['class']}(...)")
    options = ", ".join(f"{name}={value!r}" for name, value in state["options"].items())
    return Source(f"ms.{state['class']}({options})") if options else None if state["name"] == "auto" else state["name"]


def preamble(problem: Problem, formula: Formula | None = None) -> str:
    """Lines that say what `data` is, and keep the problem's rows when `formula` reads fewer of its columns."""
    design = problem.design
    lines = [f"# data is the table described under Data, with its levels in that order; {design.n:,} rows are used."]
    if formula and design.n_dropped and len(columns_used(all_variables(formula), design.frame)) < design.frame.shape[1]:
        complete = f"data[{list(design.frame)!r}].notna().all(axis=1)"
        lone_weights = design.weights is not None and not problem.design.weights_name
        lines += [f"weights = weights[{complete}]"] * lone_weights + [f"data = data[{complete}]"]
    return "".join(f"{line}\n" for line in lines)


def rows_sentence(problem: Problem) -> str:
    design = problem.design
    counts = {":".join(each): len(design.variables.group(each).levels) for each in design.formula.groups}
    groups = in_words(f"{count:,} groups defined by {name}" for name, count in counts.items())
    reason = "were incomplete" + " or had no weight" * (design.weights is not None or not design.missing)
    dropped = f", after excluding {design.n_dropped:,} that {reason}" * bool(design.n_dropped)
    weighted = f" (counted as {problem.sample_size:,.0f} by their weights)" * (problem.sample_size != design.n)
    return f"We analysed {design.n:,} observations{weighted}{f' from {groups}' * bool(groups)}{dropped}."


def shape_sentence(options: Mapping[str, Any]) -> str:
    """The options that shaped a space of candidates, in words."""
    rules = [
        *[f"included {in_words(options.get('keep', ()))}"] * bool(options.get("keep")),
        *[f"had at most {options.get('max_terms')} fixed term" + "s" * (options.get("max_terms") != 1)]
        * ("max_terms" in options),
        *(f"had at most one of {in_words(each)}" for each in options.get("exclusive", ())),
        *(f"had all or none of {in_words(each)}" for each in options.get("together", ())),
    ]
    freedoms = {
        ("marginality", False): "Interactions and slopes were also tried without their lower-order terms.",
        ("correlations", "both"): "Random effects were tried with and without their correlations.",
        ("intercepts", "both"): "Random slopes were tried with and without their random intercept.",
    }
    sentences = [f"Every candidate {in_words(rules)}."] * bool(rules)
    return " ".join(sentences + [text for (name, value), text in freedoms.items() if options.get(name) == value])


def family_in_words(name: str) -> str:
    """`negbin(log)` as `negative binomial (log link)`."""
    family, _, link = name.removesuffix(")").partition("(")
    return _FAMILIES.get(family, family) + f" ({link} link)" * bool(link)


def method_sentence(method: str) -> str:
    """A result's `method` in full. That of another backend than the likelihood's stays in its own words."""
    principle, _, approximation = method.partition("; ")
    if principle not in _PRINCIPLES:
        return f"The method of estimation was {method}."
    approximation = "" if "exact" in approximation else approximation.replace("Laplace", "Laplace approximation")
    return f"Estimation was by {_PRINCIPLES[principle]}{aside(approximation)}."


def aside(text: str) -> str:
    """`text` in brackets after a space, or nothing."""
    return f" ({text.rstrip('.')})" if text else ""


def in_words(items: Iterable[str]) -> str:
    *others, last = [*items] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def software_sentence(versions: dict[str, str]) -> str:
    return f"The analysis used mixsift {versions.get('mixsift')} on Python {versions.get('Python')}."
