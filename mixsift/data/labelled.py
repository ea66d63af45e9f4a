"""The files of SAS, SPSS and Stata, and the value labels that become categories."""

import functools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mixsift.data.checks import NO_ANSWER, doubt
from mixsift.data.frames import label

READSTAT = {".sav": "sav", ".zsav": "sav", ".por": "por", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


_STATA_TICKS = 1000
"""In a second."""


class ValueLabels(NamedTuple):
    names: Mapping[Any, str]
    ordered: bool = False


Coded = tuple[pd.DataFrame, dict[str, ValueLabels]]


def read_readstat(path: Path, encoding: str | None, catalog: Path | None) -> Coded:
    """A SAS, SPSS or Stata file's codes and value labels. Values that the file declares missing are missing."""
    import pyreadstat

    kind = READSTAT[path.suffix.lower()]
    reader = functools.partial(
        getattr(pyreadstat, f"read_{kind}"), path, **({"encoding": encoding} if encoding else {})
    )
    frame, meta = reader()
    # pyreadstat makes a time of day of a duration, which loses its whole days.
    durations = [name for name, series in frame.items() if pd.api.types.infer_dtype(series) == "time"]
    if durations:
        stored = reader(disable_datetime_conversion=True)[0][durations]
        frame[durations] = stored / (_STATA_TICKS if kind == "dta" else 1)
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
        if not is_text:
            frame.attrs.setdefault("codes", {})[name] = dict(zip(texts, map(float, codes), strict=True))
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
