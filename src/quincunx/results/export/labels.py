"""Labels, which may be of any type, as coordinates and as JSON."""

import datetime
import decimal
import fractions
import math
import re
import uuid
import zoneinfo
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.errors import warn_user

_DECODED_TIMES = np.array(["1678", "2262"], "datetime64[us]")  # xarray opens no file with others.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def as_coordinate(labels: Sequence[Any]) -> NDArray[Any]:
    """Numbers or times if all the labels are of one such kind, or else distinct text."""
    kinds = set(map(type, labels))
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        values = np.array(labels)
    elif all(map(_is_naive_time, labels)):
        values = np.array(labels, "datetime64[us]")
    else:
        values = np.array([as_text(label) for label in labels], object)
    is_one_kind = values.dtype.kind in "biufM" or kinds == {str}
    if is_one_kind and len(set(values.tolist())) == len(labels):
        return values
    texts = [as_text(label) for label in labels]
    if len(set(texts)) < len(texts):  # Such as 1 and "1".
        texts = [f"{text} ({index})" for index, text in enumerate(texts)]
    return np.array(texts, object)


def as_text(label: object) -> str:
    text = ", ".join(map(as_text, label)) if isinstance(label, tuple) else str(label)
    return _UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def _is_naive_time(label: object) -> bool:
    if not isinstance(label, datetime.date | np.datetime64) or getattr(label, "tzinfo", None):
        return False
    earliest, latest = _DECODED_TIMES
    is_missing = label != label
    return not is_missing and bool(earliest <= np.array(label, earliest.dtype) < latest)


def encode_all(labels: Sequence[Any]) -> list[Any]:
    return list(labels) if set(map(type, labels)) <= {str, int} else list(map(encode, labels))


def encode(label: Any) -> Any:
    """A JSON scalar if that keeps its type, or else a list of a tag and what rebuilds it."""
    match label:
        case np.generic() if label.dtype.kind in "mM":
            return ["numpy", label.dtype.name, int(label.astype(np.int64))]
        case np.generic() if label.dtype.kind in "biufU":
            return ["numpy", label.dtype.type.__name__, encode(label.item())]
        case float() if not math.isfinite(label):
            return ["float", str(label)]
        case None | str() | int() | float():
            return label
        case tuple():
            return ["tuple", *map(encode, label)]
        case frozenset():
            return ["frozenset", *map(encode, label)]
        case bytes():
            return ["bytes", label.hex()]
        case decimal.Decimal() | fractions.Fraction() | uuid.UUID():
            return [type(label).__name__.lower(), str(label)]
        case _ if type(label).__module__.startswith("pandas") and (found := _of_pandas(label)):
            return found
        case datetime.datetime():
            return ["datetime", label.isoformat(), _zone(label)]
        case datetime.date():
            return ["date", label.isoformat()]
        case datetime.time():
            return ["time", label.isoformat()]
        case datetime.timedelta():
            return ["timedelta", label.days, label.seconds, label.microseconds]
    warn_user(
        UserWarning(
            f"A file cannot hold labels of type {type(label).__name__}, so they are saved as text. "
            "To predict from the loaded fit, label the plate with str(label)."
        )
    )
    return str(label)


def decode(stored: Any) -> Any:
    if not isinstance(stored, list):
        return stored
    tag, *parts = stored
    return _DECODERS[tag](*map(decode, parts))


def _of_pandas(label: Any) -> list[Any] | None:
    match type(label).__name__:
        case "Timestamp" | "NaTType":
            return ["pandas.Timestamp", label.isoformat(), _zone(label)]
        case "Timedelta":
            return ["pandas.Timedelta", label.isoformat()]
        case "Period":
            return ["pandas.Period", label.ordinal, label.freqstr]
        case "Interval":
            return ["pandas.Interval", encode(label.left), encode(label.right), label.closed]
    return None


def _zone(time: datetime.datetime) -> str | None:
    return getattr(time.tzinfo, "key", None)


def _in_zone(time: datetime.datetime, zone: str | None) -> datetime.datetime:
    return time if zone is None else time.astimezone(zoneinfo.ZoneInfo(zone))


def _pandas() -> Any:
    return import_module("pandas")  # xarray needs it, so it is installed.


_DECODERS: dict[str, Callable[..., Any]] = {
    "numpy": lambda dtype, value: np.array(value).astype(dtype)[()],
    "float": float,
    "tuple": lambda *parts: parts,
    "frozenset": lambda *parts: frozenset(parts),
    "bytes": bytes.fromhex,
    "decimal": decimal.Decimal,
    "fraction": fractions.Fraction,
    "uuid": uuid.UUID,
    "datetime": lambda text, zone: _in_zone(datetime.datetime.fromisoformat(text), zone),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "pandas.Timestamp": lambda text, zone: _in_zone(_pandas().Timestamp(text), zone),
    "pandas.Timedelta": lambda text: _pandas().Timedelta(text),
    "pandas.Period": lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    "pandas.Interval": lambda *parts: _pandas().Interval(*parts),
}
