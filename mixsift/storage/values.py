"""Plain data as JSON, with its arrays set aside. docs/saved-results.md gives the encoding."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from mixsift.data.frames import label

TAG = "$"
ARRAY_KINDS = "biufMm"
_NULLABLE = [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)]
_RESTORED = {"str", "string", "boolean", "Float32", "Float64", *_NULLABLE}
"""pandas' own dtypes that a column gets back. Any other becomes `object`."""


def encode(value: Any, keep: Callable[[np.ndarray], str]) -> Any:
    """`value` in JSON's types. `keep` stores an array and returns its name."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {TAG: "float", "value": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [encode(each, keep) for each in value]
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != TAG for key in value):
            return {key: encode(each, keep) for key, each in value.items()}
        return {TAG: "mapping", "items": encode(list(value.items()), keep)}
    if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
        return {TAG: "array", "member": keep(value)}
    if isinstance(value, pd.Series):
        return {TAG: "series", **encode({"index": _index(value.index), "column": _column(value)}, keep)}
    if isinstance(value, pd.DataFrame):
        columns = [_column(each) for _, each in value.items()]
        parts = {"index": _index(value.index), "columns": columns, "columns_name": value.columns.name}
        parts |= {"codes": value.attrs["codes"]} if "codes" in value.attrs else {}
        return {TAG: "frame", **encode(parts, keep)}
    raise TypeError(f"A {type(value).__name__} is not plain data.")


def decode(node: dict[str, Any], fetch: Callable[[str], np.ndarray]) -> Any:
    """What a JSON object stands for, once the objects inside it have been decoded."""
    match node.get(TAG):
        case None:
            return node
        case "float":
            return float(node["value"])
        case "mapping":
            return {tuple(key) if isinstance(key, list) else key: each for key, each in node["items"]}
        case "array":
            return fetch(node["member"])
        case "series":
            return _series(node["column"]).set_axis(_restored_index(node["index"]))
        case "frame":
            index, columns = _restored_index(node["index"]), [_series(each) for each in node["columns"]]
            frame = pd.DataFrame({at: each.set_axis(range(len(index))) for at, each in enumerate(columns)})
            frame = frame.reindex(range(len(index))).set_axis(index)
            frame.attrs = {"codes": node["codes"]} if "codes" in node else {}
            return frame.set_axis(pd.Index([each.name for each in columns], name=node["columns_name"]), axis=1)
    raise ValueError(f"it holds a value of the unknown type {node[TAG]!r}")


def checked(state: Mapping[str, Any], **kinds: Any) -> dict[str, Any]:
    """The entries of a loaded `state` that `kinds` names, each of which must be of its type."""
    for name, kind in kinds.items():
        if not isinstance(state[name], kind):
            raise TypeError(f"its {name} has the wrong type")
    return {name: state[name] for name in kinds}


def scalar(value: Any) -> Any:
    """A number, truth value or text as it is, and anything else as the label that a model knows it by."""
    if isinstance(value, np.bool_ | np.number):
        value = value.item()
    return value if value is None or isinstance(value, str | int | float) else label(value)


def _column(values: pd.Series | pd.Index) -> dict[str, Any]:
    head = {"name": scalar(values.name), "dtype": str(values.dtype)}
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in ARRAY_KINDS:
        return head | {"values": values.to_numpy()}
    if isinstance(values.dtype, pd.CategoricalDtype):
        found = values.array
        return head | {"codes": found.codes, "levels": list(map(scalar, found.categories)), "ordered": found.ordered}
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        return head | {"values": pd.DatetimeIndex(values).tz_convert(None).to_numpy(), "zone": str(values.dtype.tz)}
    codes, levels = pd.factorize(values)
    if dtypes.infer_dtype(values) == "date":
        return head | {"codes": codes, "days": np.array(levels, "datetime64[D]")}
    if dtypes.infer_dtype(values) == "decimal":
        levels = [int(each) if each.is_finite() and each == int(each) else float(each) for each in levels]
    return head | {"codes": codes, "levels": list(map(scalar, levels))}


def _series(column: dict[str, Any]) -> pd.Series:
    if "zone" in column:
        return pd.Series(column["values"], name=column["name"]).dt.tz_localize("UTC").dt.tz_convert(column["zone"])
    if "days" in column:
        column = column | {"levels": column["days"].tolist()}
    if "values" in column:
        return pd.Series(column["values"], name=column["name"], copy=True)
    if column["dtype"] == "category":
        found = pd.Categorical.from_codes(column["codes"], column["levels"], bool(column["ordered"]))
        return pd.Series(found, name=column["name"])
    values = pd.Series(np.array([*column["levels"], None], object)[column["codes"]], dtype=object, name=column["name"])
    return values.astype(column["dtype"]).where(values.notna()) if column["dtype"] in _RESTORED else values


def _index(index: pd.Index) -> list[dict[str, Any]]:
    levels = (index.get_level_values(level) for level in range(index.nlevels))
    return [_column(each.remove_unused_categories() if each.dtype == "category" else each) for each in levels]


def _restored_index(columns: list[dict[str, Any]]) -> pd.Index:
    levels = [_series(each) for each in columns]
    return pd.Index(levels[0], dtype=levels[0].dtype) if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
