"""Loops over the length of their first array. They are merged into their callers, as most arrays here are short."""

from typing import Any

from mixsift.compiled import kernel, span, summing


@summing
def dot(a: Any, b: Any) -> float:
    total = 0.0
    for i in span(0, len(a)):
        total += a[i] * b[i]
    return total


@kernel
def add(target: Any, scale: float, a: Any) -> None:
    for i in span(0, len(target)):
        target[i] += scale * a[i]


@kernel
def set_shifted(target: Any, constant: float, a: Any) -> None:
    for i in span(0, len(target)):
        target[i] = constant + a[i]


@kernel
def clear(target: Any) -> None:
    for i in span(0, len(target)):
        target[i] = 0.0


@kernel
def subtract_product(target: Any, a: Any, b: Any) -> None:
    for i in span(0, len(target)):
        target[i] -= a[i] * b[i]


@kernel
def divide(target: Any, a: Any) -> None:
    for i in span(0, len(target)):
        target[i] /= a[i]
