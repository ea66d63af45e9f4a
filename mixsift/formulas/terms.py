"""A parsed formula: small immutable values that print as text which parses back."""

from typing import NamedTuple

Term = tuple[str, ...]
"""The variables that a term multiplies, each spelled as R prints it. The intercept has none."""

INTERCEPT: Term = ()


def term_name(term: Term) -> str:
    return ":".join(term) or "(Intercept)"


def _sum(terms: tuple[Term, ...]) -> list[str]:
    return [":".join(term) for term in terms if term]


class Bar(NamedTuple):
    """A random term, `(terms | group)`. The group is the interaction of its variables."""

    terms: tuple[Term, ...]
    group: Term
    correlated: bool = True

    @property
    def group_name(self) -> str:
        return ":".join(self.group)

    def __str__(self) -> str:
        effects = " + ".join(["1" if INTERCEPT in self.terms else "0", *_sum(self.terms)])
        return f"({effects} {'|' if self.correlated else '||'} {self.group_name})"


class Formula(NamedTuple):
    """One model's structure. `fixed` starts with the intercept, if it has one."""

    response: str
    fixed: tuple[Term, ...]
    bars: tuple[Bar, ...] = ()
    offsets: tuple[str, ...] = ()

    @property
    def has_intercept(self) -> bool:
        return INTERCEPT in self.fixed

    @property
    def predictors(self) -> tuple[str, ...]:
        """The variables of the fixed terms and of the random slopes."""
        terms = [*self.fixed, *(term for bar in self.bars for term in bar.terms)]
        return tuple(dict.fromkeys(variable for term in terms for variable in term))

    @property
    def groups(self) -> tuple[Term, ...]:
        return tuple(dict.fromkeys(bar.group for bar in self.bars))

    def __str__(self) -> str:
        parts = _sum(self.fixed)
        if not self.has_intercept:
            parts.insert(0, "0")
        elif not parts:
            parts.append("1")
        return f"{self.response} ~ {' + '.join([*parts, *self.offsets, *map(str, self.bars)])}"
