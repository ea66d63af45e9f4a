"""A parsed formula: small immutable values that print as text which parses back."""

from collections.abc import Collection
from typing import Any, NamedTuple

Term = tuple[str, ...]
"""The variables that a term multiplies, each spelled as R prints it. The intercept has none."""

INTERCEPT: Term = ()


def term_name(term: Term) -> str:
    return ":".join(term) or "(Intercept)"


def term_in(part: str, term: Term) -> str:
    """A term of the mean or of a sub-model, as a formula has it."""
    return f"{part}({':'.join(term) or 1})" if part else term_name(term)


def prefixed(part: str, name: str) -> str:
    return f"{part}:{name}" if part else name


def _sum(terms: tuple[Term, ...]) -> list[str]:
    return [":".join(term) for term in terms if term]


SUB_MODELS = ("zi", "hurdle", "disp", "nominal")
"""In the order in which they are printed and their coefficients listed."""
OF_ZEROS = ("zi", "hurdle")
"""The sub-models whose intercept alone is more than their absence."""


class Bar(NamedTuple):
    """A random term, `(terms | group)`. The group is the interaction of its variables."""

    terms: tuple[Term, ...]
    group: Term
    correlated: bool = True
    structure: str = ""
    """The name of its covariance, as in `cs(terms | group)`."""
    hom: bool | None = None
    part: str = ""
    """The sub-model that it stands in, if any."""

    @property
    def group_name(self) -> str:
        return ":".join(self.group)

    @property
    def text(self) -> str:
        """As it is written inside its sub-model."""
        effects = " + ".join(["1" if INTERCEPT in self.terms else "0", *_sum(self.terms)])
        options = "" if self.hom is None else f", hom = {str(self.hom).upper()}"
        return f"{self.structure}({effects} {'|' if self.correlated else '||'} {self.group_name}{options})"

    def with_terms(self, terms: tuple[Term, ...]) -> "Bar":
        """A lone intercept has no structure to speak of."""
        return Bar(terms, self.group, part=self.part) if terms == (INTERCEPT,) else self._replace(terms=terms)

    def __str__(self) -> str:
        return f"{self.part}({self.text})" if self.part else self.text


class Repeated(Bar):
    """`repeated(visit | subject, type)`. Its one term is the visit, and its `structure` any types, joined by commas."""

    @staticmethod
    def of(visit: str, subject: Term, types: Collection[str]) -> "Repeated":
        return Repeated(((visit,),), subject, structure=",".join(types), part="repeated")

    @property
    def visit(self) -> str:
        return self.terms[0][0]

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(filter(None, self.structure.split(",")))

    @property
    def text(self) -> str:
        named = ", ".join(f'"{each}"' for each in self.types)
        return ", ".join(
            filter(None, [f"{self.visit} | {self.group_name}", f"c({named})" if self.types[1:] else named])
        )


class Part(NamedTuple):
    """The fixed terms of a sub-model, such as `disp(x)`, or of the mean, whose name is empty."""

    name: str
    terms: tuple[Term, ...]
    offsets: tuple[str, ...] = ()


class Formula(NamedTuple):
    """One model's structure. `fixed` and `offsets` are the mean's. Terms start with any intercept."""

    response: str
    fixed: tuple[Term, ...]
    bars: tuple[Bar, ...] = ()
    """The mean's, and then the sub-models'."""
    offsets: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()
    repeated: Repeated | None = None
    known: str = ""
    """The variable of `se()`, which is each row's residual SD."""

    @property
    def has_intercept(self) -> bool:
        return INTERCEPT in self.fixed

    @property
    def mean_and_parts(self) -> tuple[Part, ...]:
        return Part("", self.fixed, self.offsets), *self.parts

    def part(self, name: str) -> Part:
        return next((each for each in self.mean_and_parts if each.name == name), Part(name, (INTERCEPT,)))

    @property
    def predictors(self) -> tuple[str, ...]:
        """The variables of the fixed terms and of the random slopes."""
        pieces: list[Part | Bar] = [*self.mean_and_parts, *self.bars]
        terms = (term for each in pieces for term in each.terms)
        return tuple(dict.fromkeys(variable for term in terms for variable in term))

    @property
    def every_offset(self) -> tuple[str, ...]:
        return tuple(name for part in self.mean_and_parts for name in part.offsets)

    @property
    def of_residuals(self) -> tuple[str, ...]:
        """The variables of `repeated()` and `se()`, apart from the subject."""
        return (self.repeated.visit,) if self.repeated else (self.known,) * bool(self.known)

    @property
    def covariances(self) -> tuple[Bar, ...]:
        """The random terms, and then any `repeated()`."""
        return (*self.bars, self.repeated) if self.repeated else self.bars

    @property
    def groups(self) -> tuple[Term, ...]:
        return tuple(dict.fromkeys(bar.group for bar in self.covariances))

    @property
    def frame(self) -> tuple[object, ...]:
        """All that it has apart from fixed terms. Models with one frame can be fitted together."""
        return self.covariances, self.offsets, self.parts and tuple((part.name, part.offsets) for part in self.parts)

    def changed(self, **changes: Any) -> "Formula":
        """With other `fixed`, `bars` or `parts`, and without any sub-model that then adds nothing, as `disp(1)`."""
        formula = self._replace(**changes)
        kept = {*OF_ZEROS, *(bar.part for bar in formula.bars)}
        parts = (each for each in formula.parts if each.terms != (INTERCEPT,) or each.offsets or each.name in kept)
        return formula._replace(parts=tuple(parts))

    def has(self, sub_model: str) -> bool:
        return any(each.name == sub_model for each in self.parts)

    def with_bare_parts(self) -> "Formula":
        """With only the intercept of a hurdle, which no model can be compared without, and no other sub-model."""
        return self.within(())._replace(parts=(Part("hurdle", (INTERCEPT,)),) * self.has("hurdle"))

    def within(self, sub_models: Collection[str]) -> "Formula":
        """Without the sub-models that are not among these."""
        bars = tuple(bar for bar in self.bars if not bar.part or bar.part in sub_models)
        return self._replace(bars=bars, parts=tuple(part for part in self.parts if part.name in sub_models))

    def __str__(self) -> str:
        pieces = _right_side(self.fixed, self.offsets, self.bars, "")
        for name, terms, offsets in self.parts:
            pieces.append(f"{name}({' + '.join(_right_side(terms, offsets, self.bars, name))})")
        if self.of_residuals:
            pieces.append(str(self.repeated or f"se({self.known})"))
        return f"{self.response} ~ {' + '.join(pieces)}"


def _right_side(terms: tuple[Term, ...], offsets: tuple[str, ...], bars: tuple[Bar, ...], part: str) -> list[str]:
    fixed = (_sum(terms) or ["1"]) if INTERCEPT in terms else ["0", *_sum(terms)]
    return [*fixed, *offsets, *[bar.text for bar in bars if bar.part == part]]
