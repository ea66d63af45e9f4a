"""How every backend words the reasons behind a status."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from mixsift.errors import MixsiftError, listing
from mixsift.formulas.terms import Term, term_in
from mixsift.model.predictor import Block

EXACT_FIT = "The model fits the response exactly, so its likelihood has no maximum."
EXACT_EFFECTS = "The random effects fit the response exactly, so the residual variance goes to zero."
SPLIT_MODE = (
    "The effects of some group have two modes, as outliers or structural zeros in small groups can cause, so the "
    "likelihood cannot be approximated. Fit a simpler random part, or use backend='pymc'."
)
NOT_CONVERGED = "The optimiser did not converge."


@contextmanager
def naming_breakdowns() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise MixsiftError(f"The fit broke down numerically: {error}.") from None


def groups_of(blocks: Iterable[Block]) -> str:
    return listing(dict.fromkeys(block.name for block in blocks))


def separation_note(terms: Iterable[tuple[str, Term]]) -> str:
    names = listing(term_in(*each) for each in terms) or "the intercept"
    return f"separation: the data give no finite estimate for {names}"


def singular_note(blocks: Iterable[Block]) -> str:
    return f"a variance of {groups_of(blocks)} is zero or a correlation is ±1"
