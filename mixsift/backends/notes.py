"""How every backend words the reasons behind a status."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from mixsift.backends.problem import Block
from mixsift.errors import MixsiftError, listing
from mixsift.formulas.terms import Term, term_name

EXACT_FIT = "The model fits the response exactly, so its likelihood has no maximum."
EXACT_EFFECTS = "The random effects fit the response exactly, so the residual variance goes to zero."
NOT_CONVERGED = "The optimiser did not converge."


@contextmanager
def naming_breakdowns() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise MixsiftError(f"The fit broke down numerically: {error}.") from None


def groups_of(blocks: Iterable[Block]) -> str:
    return listing(dict.fromkeys(":".join(block.group) for block in blocks))


def separation_note(terms: Iterable[Term]) -> str:
    return f"separation: the data give no finite estimate for {listing(map(term_name, terms)) or 'the intercept'}"


def singular_note(blocks: Iterable[Block]) -> str:
    return f"a variance of {groups_of(blocks)} is zero or a correlation is ±1"
