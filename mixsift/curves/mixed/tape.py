"""A curve with its first and second derivatives, as instructions for the kernels."""

import functools

import numpy as np

from mixsift.curves.algebra import Program, Tree, derivative
from mixsift.curves.mixed.kernels.machine import CURVATURES, FIXED, OPERATIONS, SLOPES, VALUE, Tape


@functools.lru_cache(256)
def assemble(
    tree: Tree, parameters: tuple[str, ...], predictors: tuple[str, ...], varying: tuple[str, ...], even: frozenset[str]
) -> tuple[Tape, np.ndarray]:
    """The tape, and what each register holds at first. The names in `even` have one value within each group."""
    inputs, slopes = [*parameters, *predictors], {name: derivative(tree, name) for name in parameters}
    pairs = (sorted([first, second]) for first in varying for second in parameters)
    program = Program([*inputs, tree, *slopes.values(), *(derivative(slopes[one], other) for one, other in pairs)])
    value, *derivatives = program.outputs[len(inputs) :]
    last_slope = max(derivatives[: len(parameters)])
    moves, agrees, initial, code = list[bool](), list[bool](), np.zeros(len(program.slots)), []
    for step, register in program.slots.items():
        if isinstance(step, tuple):
            operation, u, v = step[0], step[1], step[-1]
            moves.append(moves[u] or moves[v])
            agrees.append(agrees[u] and agrees[v])
            stage = VALUE if register <= value else SLOPES if register <= last_slope else CURVATURES
            code.append((stage if moves[-1] else FIXED, register, OPERATIONS.index(operation), u, v, agrees[-1]))
        else:
            moves.append(step in varying)
            agrees.append(step in even or isinstance(step, float))
            initial[register] = step if isinstance(step, float) else 0.0
    table = np.array(sorted(code), np.uintp).reshape(-1, 6)
    registers = np.array(derivatives, np.uintp)
    tape = Tape(
        np.ascontiguousarray(table[:, [2, 1, 3, 4, 5]]),
        np.searchsorted(table[:, 0], np.arange(CURVATURES + 2)),
        np.array([parameters.index(name) for name in varying], np.uintp),
        value,
        registers[: len(parameters)],
        registers[len(parameters) :].reshape(len(varying), len(parameters)),
    )
    return tape, initial
