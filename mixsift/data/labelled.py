"""The files of SAS, SPSS, Stata and R, whose value labels become categories."""

import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.data.checks import NO_ANSWER, doubt
from mixsift.data.frames import label
from mixsift.errors import MixsiftError, listing, unknown

READSTAT = {".sav": "sav", ".zsav": "sav", ".por": "por", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
R_FILES = (".rds", ".rda", ".rdata")


class ValueLabels(NamedTuple):
    names: Mapping[Any, str]
    ordered: bool = False


Coded = tuple[pd.DataFrame, dict[str, ValueLabels]]


def read_readstat(path: Path, encoding: str | None, catalog: Path | None) -> Coded:
    """A SAS, SPSS or Stata file's codes and value labels. Values that the file declares missing are missing."""
    import pyreadstat

    kind = READSTAT[path.suffix.lower()]
    frame, meta = getattr(pyreadstat, f"read_{kind}")(path, **({"encoding": encoding} if encoding else {}))
    names = meta.variable_value_labels
    if kind == "sas7bdat":
        beside = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
        catalog = catalog or next(filter(Path.exists, beside), None)
    if catalog:
        formats = pyreadstat.read_sas7bcat(catalog, encoding=encoding)[1].value_labels
        names = {name: formats[each] for name, each in meta.variable_to_label.items() if each in formats}
    return frame, {
        name: ValueLabels(each, meta.variable_measure.get(name) == "ordinal") for name, each in names.items()
    }


class _Haven:
    """A vector of the R package haven, which carries value labels and SPSS's missing codes."""

    def __init__(self, codes: Any, attributes: Mapping[str, Any]) -> None:
        self.codes = pd.Series(codes)
        low, high = attributes.get("na_range", (None, None))
        self.codes = self.codes.mask(self.codes.isin(attributes.get("na_values", [])))
        if low is not None:
            self.codes = self.codes.mask(self.codes.between(low, high))
        named = attributes.get("labels")
        self.names = {} if named is None else {code: str(name) for name, code in named.to_series().items()}


def read_r(path: Path, encoding: str | None, name: str | int | None) -> Coded:
    """The data frame in an rds file, or the one called `name` in an RData file."""
    import rdata

    value_labels: dict[str, ValueLabels] = {}

    def data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
        plain = {}
        for key, each in columns.items():
            if isinstance(each, _Haven):
                value_labels[str(key)], each = ValueLabels(each.names), each.codes.to_numpy()
            elif np.shape(each)[1:] == (1,):  # What scale() returns.
                each = np.asarray(each)[:, 0]
            if np.ndim(each) == 1:
                plain[str(key)] = each
        return rdata.conversion.dataframe_constructor(plain, attributes)

    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": data_frame,
        "haven_labelled": _Haven,
        "Date": lambda days, _: pd.to_datetime(np.ma.filled(days.astype(float), np.nan), unit="D").array,
        "POSIXct": lambda seconds, _: pd.to_datetime(np.ma.filled(seconds.astype(float), np.nan), unit="s").array,
        "integer64": lambda bits, _: pd.arrays.IntegerArray(bits.view(np.int64), bits.view(np.int64) == -(2**63)),
    }
    is_rds = path.suffix.lower() == ".rds"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # One for each R class that is read as its parent class.
        found = (rdata.read_rds if is_rds else rdata.read_rda)(
            path, constructor_dict=constructors, default_encoding=encoding or "utf-8"
        )
    objects = found if isinstance(found, dict) else {path.stem: found}
    frames = {str(key): each for key, each in objects.items() if isinstance(each, pd.DataFrame)}
    if not frames:
        raise MixsiftError("It holds no data frame.")
    if name is None and len(frames) > 1:
        raise MixsiftError(f"It holds {len(frames)} data frames: {listing(frames)}. Choose one with sheet=.")
    if name is not None and name not in frames:
        raise unknown("data frame", name, frames)
    frame = frames[str(name)] if name else next(iter(frames.values()))
    return frame.reset_index(drop=True) if frame.index.dtype.kind == "i" else frame, value_labels


def apply_labels(frame: pd.DataFrame, name: str, value_labels: ValueLabels, *, is_factor: bool) -> None:
    """Make column `name` categorical in the order of its codes, if they all have labels or it is a declared factor."""
    column = frame[name]
    is_text = not pd.api.types.is_numeric_dtype(column.infer_objects())
    names = {
        code: text for code, text in value_labels.names.items() if isinstance(code, str) == is_text and code == code
    }
    seen = set(column.dropna().unique().tolist())
    labelled = sorted(seen & set(names))
    if not labelled:
        return
    if is_factor or is_text or len(labelled) == len(seen):
        codes = sorted(seen | set(names))
        texts = [names.get(code, "").strip() or label(code) for code in codes]
        counts = Counter(texts)
        texts = [
            f"{text} ({label(code)})" if counts[text] > 1 else text for code, text in zip(codes, texts, strict=True)
        ]
        frame[name] = pd.Categorical.from_codes(pd.Index(codes).get_indexer(column), texts, value_labels.ordered)
    elif not _is_anchored_scale(
        seen, {code: text for code, text in names.items() if code in seen or not NO_ANSWER.fullmatch(text)}
    ):
        code = next((each for each in labelled if NO_ANSWER.fullmatch(names[each])), labelled[-1])
        message = (
            f"The file labels that value {names[code]!r}, and gives others no label. Make it missing (missing=)"
            ", read the column as labels (factors=), or write as.numeric(...) around its name."
        )
        doubt(frame, name, code, ["variable"], message)


def _is_anchored_scale(seen: set[float], names: Mapping[float, str]) -> bool:
    """Whether the labels mark just the ends of a rating scale, and perhaps its middle."""
    low, high = min(seen | set(names)), max(seen | set(names))
    anchors = set(names) - {(low + high) / 2} == {low, high}
    is_scale = 3 <= high - low <= 10 or (low, high) == (0, 100)
    return anchors and is_scale and not any(map(NO_ANSWER.fullmatch, names.values()))
