"""What a mixed curve adds to a curve: the parameters that vary, their covariates, and the error model."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from mixsift import limits
from mixsift.curves.mixed.variances import ERRORS
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.formulas.lexemes import quoted
from mixsift.formulas.parser import parse
from mixsift.formulas.terms import INTERCEPT, Formula, Term

_NAME = r"(?:`[^`]+`|[\w.]+)"
_PARAMETER = re.compile(rf"\s*(?:log\(\s*({_NAME})\s*\)|({_NAME}))\s*")
_BAR = re.compile(rf"\s*\(([^|]+)(\|\|?)\s*({_NAME}(?:\s*:\s*{_NAME})*)\s*\)\s*(?:\+|$)")


def logged(name: str) -> str:
    return f"log({name})"


class Structure(NamedTuple):
    """Parameters are named as they are modelled: `ka`, or `log(ka)`."""

    group: tuple[str, ...] = ()
    """The columns whose combinations are the groups."""
    blocks: tuple[tuple[str, ...], ...] = ()
    """The parameters that vary. Those of one block are correlated."""
    covariates: tuple[tuple[str, tuple[Term, ...]], ...] = ()
    error: str = "constant"
    logs: tuple[str, ...] = ()
    """The curve's parameters that are modelled by their logarithms."""

    @property
    def varying(self) -> tuple[str, ...]:
        return tuple(name for block in self.blocks for name in block)

    @property
    def group_name(self) -> str:
        return ":".join(self.group)

    @property
    def random(self) -> str:
        """As `random=` takes it."""
        group = ":".join(map(quoted, self.group))
        if len(self.blocks) == len(self.varying) > 1:
            return f"({' + '.join(self.varying)} || {group})"
        return " + ".join(f"({' + '.join(block)} | {group})" for block in self.blocks)

    @property
    def models(self) -> dict[str, str]:
        """As `covariates=` takes them."""
        return {name: str(Formula("", terms)).removeprefix(" ~ ") for name, terms in self.covariates}

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for _, terms in self.covariates for term in terms for name in term))

    def options(self) -> dict[str, Any]:
        """The arguments of `fit_curve`. A logarithm that nothing else mentions is modelled by an intercept."""
        bare = {name: "1" for name in map(logged, self.logs) if name not in self.varying}
        return {"random": self.random or None, "covariates": bare | self.models or None, "error": self.error}

    def __str__(self) -> str:
        models = [f"{name} ~ {text}" for name, text in self.models.items()]
        return "; ".join(filter(None, [self.random, *models, f"{self.error} error"]))

    def within(self, parameters: Sequence[str]) -> "Structure":
        """Its part that concerns a curve with these parameters, in their order."""
        logs = tuple(name for name in parameters if name in self.logs)
        known = [logged(name) if name in logs else name for name in parameters]
        blocks = (tuple(name for name in block if name in known) for block in self.blocks)
        models = dict(self.covariates)
        covariates = tuple((name, models[name]) for name in known if models.get(name, (INTERCEPT,)) != (INTERCEPT,))
        return self._replace(blocks=tuple(filter(None, blocks)), covariates=covariates, logs=logs)


def structure_of(response: str, parameters: Collection[str], random: Any, covariates: Any, error: Any) -> Structure:
    """The user's options, checked against the names of the `parameters`."""
    if not isinstance(error, str) or error not in ERRORS:
        raise unknown("error model", error, ERRORS)
    scales: dict[str, bool] = {}

    def modelled(text: Any, option: str) -> str:
        found = _PARAMETER.fullmatch(text) if isinstance(text, str) else None
        name = (found[1] or found[2]).strip("`") if found else str(text).strip()
        if not found or name not in parameters:
            raise unknown(f"parameter of the curve (in {option}=) called", name, parameters)
        if scales.setdefault(name, bool(found[1])) != bool(found[1]):
            raise MixsiftError(f"Both {name} and log({name}) are named. Use one of them in random= and covariates=.")
        return logged(name) if found[1] else name

    group, blocks = tuple[str, ...](), list[tuple[str, ...]]()
    for effects, bar, columns in _bars(random):
        if group and columns != group:
            raise MixsiftError(f"A curve takes one grouping factor, and random= has {listing(group + columns)}.")
        texts = list(parameters) if effects.strip() == "." else effects.split("+")
        group, names = columns, [modelled(text, "random") for text in texts]
        blocks += [tuple(names)] if bar == "|" else [(name,) for name in names]
    varying = [name for block in blocks for name in block]
    if len(set(varying)) < len(varying):
        raise MixsiftError(f"random= names {max(varying, key=varying.count)} twice.")
    if len(varying) > limits.EFFECTS_PER_TERM:
        raise MixsiftError(f"{len(varying)} parameters vary; the limit is {limits.EFFECTS_PER_TERM}.")
    if not isinstance(covariates, Mapping | None):
        raise MixsiftError("covariates= takes a dict by parameter, such as {'a': 'sex + age'}.")
    models = tuple((modelled(name, "covariates"), _terms(response, text)) for name, text in (covariates or {}).items())
    return Structure(group, tuple(blocks), models, error, tuple(name for name in scales if scales[name]))


def _bars(random: Any) -> list[tuple[str, str, tuple[str, ...]]]:
    if random is None:
        return []
    is_short = isinstance(random, str) and len(random) <= limits.FORMULA_CHARACTERS
    bars, end = [], 0
    while is_short and (found := _BAR.match(random, end)):
        bars.append((found[1], found[2], tuple(name.strip("`") for name in re.findall(_NAME, found[3]))))
        end = found.end()
    if not bars or end < len(random):
        raise MixsiftError(
            'random= names the parameters that vary and one grouping factor, as in "(a + log(k) | subject)" or '
            f'"(a + k || subject)". Nested and crossed factors are not supported. It was given {random!r:.200}.'
        )
    return bars


def _terms(response: str, text: Any) -> tuple[Term, ...]:
    if not isinstance(text, str):
        raise MixsiftError(f"A parameter's covariates are text, such as 'sex + age', not {text!r}.")
    formula = parse(f"{response} ~ {text.strip().removeprefix('~')}")
    if formula != Formula(formula.response, formula.fixed) or not formula.fixed:
        raise MixsiftError(f"A parameter's covariates are one or more fixed terms and nothing else, unlike {text!r}.")
    return formula.fixed
