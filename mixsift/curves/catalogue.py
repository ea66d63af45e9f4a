"""The named curves.

A curve is fitted in a working form whose parameters, in capitals, do not depend on the units of x.
Its predictor is t = (x - x0)/s, or (log x - x0)/s, which runs from 0 to 1 over the data.
"""

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from mixsift.curves import linearising
from mixsift.curves.form import Bounds

_POSITIVE = (1e-8, np.inf)


class Curve(NamedTuple):
    kind: str
    equation: str
    working: str
    reported: Mapping[str, str]
    """Each parameter of `equation`, from those of `working`."""
    starts: Callable[[np.ndarray, np.ndarray], linearising.Starts]
    on_log_x: bool = False
    limits: Bounds = MappingProxyType({})
    """The range of working parameters. One that ends on a limit is undetermined."""
    positive: tuple[str, ...] = ()
    """The parameters of `equation` that are positive by convention."""
    contains: tuple[str, ...] = ()
    """The curves that are special cases or limits of this one."""
    respells: str = ""
    """A curve that this one is another spelling of."""
    terms: tuple[tuple[str, ...], ...] = ()
    """Sets of working parameters that can swap places, and are sorted by their first."""
    dosed: bool = False
    """Whether a second predictor, `dose`, multiplies the curve."""


def _exponentials(count: int, constant: bool) -> Curve:
    terms = range(1, count + 1)
    reported = {"c": "C"} if constant else {}
    for i in terms:
        reported |= {f"a{i}": f"A{i}*exp(K{i}*x0/s)", f"k{i}": f"K{i}/s"}
    return Curve(
        "exponential",
        "c + " * constant + " + ".join(f"a{i}*exp(-k{i}*x)" for i in terms),
        "C + " * constant + " + ".join(f"A{i}*exp(-K{i}*t)" for i in terms),
        reported,
        partial(linearising.exponentials, count),
        limits={f"K{i}": (-500.0, np.inf) for i in terms},
        contains=(f"exp{count}",) if constant else (f"exp{count - 1}_const",) * (count > 1),
        terms=tuple((f"K{i}", f"A{i}") for i in terms),
    )


_LOG_LOGISTIC = "A*plogis(B - C*t) + D*plogis(C*t - B)"

CATALOGUE: dict[str, Curve] = {
    **{f"exp{n}{'_const' * constant}": _exponentials(n, constant) for n in range(1, 5) for constant in (False, True)},
    "logistic": Curve(
        "growth",
        "a/(1 + exp(b - c*x))",
        "A*plogis(C*t - B)",
        {"a": "A", "b": "B + C*x0/s", "c": "C/s"},
        partial(linearising.sigmoid, (1,)),
    ),
    "gompertz": Curve(
        "growth",
        "a*exp(-exp(b - c*x))",
        "A*exp(-exp(B - C*t))",
        {"a": "A", "b": "B + C*x0/s", "c": "C/s"},
        partial(linearising.sigmoid, (1e-6,)),
    ),
    "richards": Curve(
        "growth",
        "a/(1 + exp(b - c*x))^(1/d)",
        "A*exp(-softplus(B + log(D) - C*t)/D)",
        {"a": "A", "b": "B + log(D) + C*x0/s", "c": "C/s", "d": "D"},
        partial(linearising.sigmoid, (0.1, 1, 5)),
        limits={"D": _POSITIVE},
        positive=("d",),
        contains=("logistic", "gompertz"),
    ),
    "weibull": Curve(
        "growth",
        "a - b*exp(-c*x^d)",
        "A - H*expm1(-exp(C*t - B))",
        {"a": "A + H", "b": "H", "c": "exp(-B - C*x0/s)", "d": "C/s"},
        linearising.sigmoid_grid,
        on_log_x=True,
        limits={"C": _POSITIVE},
        positive=("c", "d"),
        contains=("von_bertalanffy", "exp1_const"),
    ),
    "mmf": Curve(
        "growth",
        "(b*c + a*x^d)/(c + x^d)",
        _LOG_LOGISTIC,
        {"a": "D", "b": "A", "c": "exp(B + C*x0/s)", "d": "C/s"},
        linearising.sigmoid_grid,
        on_log_x=True,
        limits={"C": _POSITIVE},
        positive=("c", "d"),
        contains=("farazdaghi_harris",),
    ),
    "von_bertalanffy": Curve(
        "growth",
        "a*(1 - exp(-c*(x - b)))",
        "-A*expm1(B - C*t)",
        {"a": "A", "b": "x0 + s*B/C", "c": "C/s"},
        linearising.saturation,
        respells="exp1_const",
    ),
    "loglogistic4": Curve(
        "growth",
        "d + (a - d)/(1 + (x/b)^c)",
        _LOG_LOGISTIC,
        {"a": "A", "b": "exp(x0 + s*B/C)", "c": "C/s", "d": "D"},
        linearising.sigmoid_grid,
        on_log_x=True,
        limits={"C": _POSITIVE},
        positive=("b", "c"),
        contains=("farazdaghi_harris",),
        respells="mmf",
    ),
    "shinozaki_kira": Curve(
        "yield-density",
        "1/(a + b*x)",
        "1/(A + B*t)",
        {"a": "A - B*x0/s", "b": "B/s"},
        partial(linearising.reciprocal, lambda t: [t]),
    ),
    "holliday": Curve(
        "yield-density",
        "1/(a + b*x + c*x^2)",
        "1/(A + B*t + C*t^2)",
        {"a": "A - B*x0/s + C*(x0/s)^2", "b": "(B - 2*C*x0/s)/s", "c": "C/s^2"},
        partial(linearising.reciprocal, lambda t: [t, t**2]),
        contains=("shinozaki_kira",),
    ),
    "bleasdale_nelder": Curve(
        "yield-density",
        "(a + b*x)^(-1/c)",
        "A*exp(-log1p(C*B*(t - 0.5))/C)",
        {"a": "A^-C*(1 - C*B*(x0/s + 0.5))", "b": "A^-C*C*B/s", "c": "C"},
        linearising.power_of_response,
        contains=("shinozaki_kira",),
    ),
    "farazdaghi_harris": Curve(
        "yield-density",
        "1/(a + b*x^c)",
        "1/(A + B*expm1(C*t)/C)",
        {"a": "A - B/C", "b": "B/C*exp(-C*x0/s)", "c": "C/s"},
        linearising.reciprocal_power,
        on_log_x=True,
        contains=("shinozaki_kira",),
    ),
    "michaelis_menten": Curve(
        "dose-response",
        "vmax*x/(km + x)",
        "A*plogis(s*t - B)",
        {"vmax": "A", "km": "exp(x0 + B)"},
        linearising.half_way,
        on_log_x=True,
        positive=("km",),
    ),
    "emax": Curve(
        "dose-response",
        "e0 + emax*x/(ed50 + x)",
        "E + A*plogis(s*t - B)",
        {"e0": "E", "emax": "A", "ed50": "exp(x0 + B)"},
        linearising.half_way,
        on_log_x=True,
        positive=("ed50",),
        contains=("michaelis_menten",),
    ),
    "sigmoid_emax": Curve(
        "dose-response",
        "e0 + emax*x^hill/(ed50^hill + x^hill)",
        "E + A*plogis(C*t - B)",
        {"e0": "E", "emax": "A", "ed50": "exp(x0 + s*B/C)", "hill": "C/s"},
        linearising.sigmoid_grid,
        on_log_x=True,
        limits={"C": _POSITIVE},
        positive=("ed50", "hill"),
        contains=("emax", "farazdaghi_harris"),
        respells="mmf",
    ),
    "asymptotic": Curve(
        "dose-response",
        "asym + (r0 - asym)*exp(-k*x)",
        "C + A1*exp(-K1*t)",
        {"asym": "C", "r0": "C + A1*exp(K1*x0/s)", "k": "K1/s"},
        partial(linearising.exponentials, 1),
        limits={"K1": (-500.0, np.inf)},
        contains=("exp1",),
        respells="exp1_const",
    ),
    "oral1": Curve(
        "pharmacokinetic",
        "dose*ke*ka/(cl*(ka - ke))*(exp(-ke*x) - exp(-ka*x))",
        "-A*dose*exp(-K*(t + x0/s))*expm1(-D*(t + x0/s))/D",
        {"ke": "K/s", "ka": "(K + D)/s", "cl": "K*(K + D)/(A*s)"},
        linearising.rise_and_fall,
        limits={"K": _POSITIVE, "D": (1e-5, np.inf)},
        positive=("ke", "ka", "cl"),
        dosed=True,
    ),
}

CLASSES: dict[str, tuple[str, ...]] = {
    kind: tuple(name for name, curve in CATALOGUE.items() if curve.kind == kind)
    for kind in ("exponential", "growth", "yield-density", "dose-response")
}
CLASSES["all"] = CLASSES["exponential"] + CLASSES["growth"] + CLASSES["yield-density"]


def are_spellings(first: str, second: str) -> bool:
    """Whether two names of the catalogue are declared to be one curve."""
    return (CATALOGUE[first].respells or first) == (CATALOGUE[second].respells or second)


def contained_in(name: str) -> set[str]:
    """Every curve that is nested in this one, directly or not."""
    inner = CATALOGUE[name].contains
    twins = [other for other, curve in CATALOGUE.items() if curve.respells in inner]
    return {*inner, *twins}.union(*map(contained_in, inner))
