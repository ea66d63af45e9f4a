"""An objective in the parameters of structured covariances, from one in the entries of Λ."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from mixsift.backends.likelihood.kernels.descent import call_objective, objective_of
from mixsift.backends.likelihood.kernels.vectors import copy
from mixsift.compiled import caller, kernel

FILL = types.int64(types.complex128[::1], types.int64, types.boolean, types.complex128[::1])
_call_fill = caller(FILL)
_STEP = 1e-30
"""Im f(p + ih) / h is the derivative to rounding, as nothing is subtracted."""


class Structured(NamedTuple):
    inner: Any
    inner_address: int
    blocks: np.ndarray
    """(blocks, 5): the address of `Covariance.fill`, the size, `hom`, and the numbers of parameters and entries."""
    full: np.ndarray
    """(2, ·): the inner model's x and gradient."""
    scratch: np.ndarray
    """(2, ·), complex."""


@objective_of(Structured)
def _objective(model: Structured, active: Any, x: Any, gradient: Any, precision: float) -> float:
    lead = len(x)
    for b in range(len(model.blocks)):
        lead -= model.blocks[b, 3]
    copy(model.full[0, :lead], x)
    _map_blocks(model, x, lead, gradient, False)
    value = call_objective(model.inner_address, (model.inner, active, model.full[0], model.full[1], precision))
    copy(gradient[:lead], model.full[1])
    _map_blocks(model, x, lead, gradient, True)
    return float(value)


@kernel
def _map_blocks(model: Structured, x: Any, lead: int, gradient: Any, backwards: bool) -> None:
    """Set the entries from the parameters; or, `backwards`, the parameters' gradient from the entries'."""
    parameter, entry = lead, lead
    for b in range(len(model.blocks)):
        block = model.blocks[b]
        given, entries = model.scratch[0, : block[3]], model.scratch[1, : block[4]]
        for moved in range(len(given) if backwards else 1):
            for j in range(len(given)):
                given[j] = complex(x[parameter + j], _STEP * (j == moved))
            _call_fill(block[0], (given, block[1], block[2] != 0, entries))
            slope = 0.0
            for k in range(len(entries)):
                model.full[0, entry + k] = entries[k].real
                slope += model.full[1, entry + k] * entries[k].imag
            if backwards:
                gradient[parameter + moved] = slope / _STEP
        parameter, entry = parameter + len(given), entry + len(entries)
