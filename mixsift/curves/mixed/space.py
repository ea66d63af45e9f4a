"""The candidates within a mixed curve's fullest structure."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mixsift.curves.mixed.structure import Structure
from mixsift.curves.specification import Specification
from mixsift.errors import MixsiftError
from mixsift.formulas.space import candidates
from mixsift.formulas.terms import Formula, term_name

MOST_CANDIDATES = 4_096


class Candidate(NamedTuple):
    curve: str
    structure: Structure

    def __str__(self) -> str:
        return f"{self.curve}; {self.structure}"

    @property
    def features(self) -> list[tuple[str, str]]:
        """What it has that another candidate may lack, each with its kind."""
        structure = self.structure
        return [
            ("curve", self.curve),
            *(("random", f"({name} | {structure.group_name})") for name in structure.varying),
            *(
                ("covariate", f"{name}:{term_name(term)}")
                for name, terms in structure.covariates
                for term in terms
                if term
            ),
            ("error", structure.error),
        ]


def list_candidates(curves: Mapping[str, Specification], fullest: Structure, errors: Sequence[str]) -> list[Candidate]:
    """Each curve with any subset of its varying parameters and of its covariate terms, under each error model."""
    found: list[Candidate] = []
    for curve, specification in curves.items():
        own = fullest.within(specification.parameters)
        spaces = [candidates(str(Formula(specification.response, terms))) for _, terms in own.covariates]
        count = len(found) + len(errors) * 2 ** len(own.varying) * math.prod(map(len, spaces))
        if count > MOST_CANDIDATES:
            raise MixsiftError(
                f"The search has at least {count:,} candidates; the limit for curves is {MOST_CANDIDATES:,}. "
                "Name fewer curves, random parameters, covariates or error models."
            )
        choices = [
            [(name, each.fixed) for each in space] for (name, _), space in zip(own.covariates, spaces, strict=True)
        ]
        for size in range(len(own.varying) + 1):
            for varying, models, error in itertools.product(
                itertools.combinations(own.varying, size), itertools.product(*choices), errors
            ):
                blocks = tuple(tuple(name for name in block if name in varying) for block in own.blocks)
                structure = own._replace(blocks=blocks, covariates=models, error=error)
                found.append(Candidate(curve, structure.within(specification.parameters)))
    return found
