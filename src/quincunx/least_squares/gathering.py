"""From the user's list of records and functions to groups."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from quincunx import records
from quincunx.errors import ModelError, user_location
from quincunx.least_squares.containers import as_label
from quincunx.least_squares.groups import Group
from quincunx.least_squares.losses import Loss
from quincunx.least_squares.parameters import Parameters, form_of
from quincunx.least_squares.stacking import MOST_STACKS, Setting, joined, stack_length, traces
from quincunx.loops.packing import packed
from quincunx.loops.sequences import Packed


def gather(residuals: Any, parameters: Parameters, loss: Any = None) -> list[Group]:
    is_alone = _is_item(residuals) or not isinstance(residuals, Iterable)
    items = [residuals] if is_alone else list(residuals)
    kinds = list(map(type, items))
    classes = {kind: code for code, kind in enumerate(dict.fromkeys(kinds))}
    codes = np.fromiter(map(classes.__getitem__, kinds), int, len(kinds))
    reader = _Reader(items, is_alone, parameters, loss)
    groups = [
        group
        for kind, code in classes.items()
        for group in reader.groups(kind, np.flatnonzero(codes == code))
        if group.count
    ]
    if not groups:
        raise ModelError(f"{user_location()}: There are no residuals. Give at least one.")
    return _with_losses(groups, loss)


class _Reader:
    def __init__(self, items: list[Any], is_alone: bool, parameters: Parameters, loss: Any) -> None:
        self._items, self._is_alone, self._parameters = items, is_alone, parameters
        self._loss = loss

    def groups(self, kind: type, places: np.ndarray) -> Iterator[Group]:
        if kind is Packed:
            for at in (at for at in places if self._items[at].length):
                yield self._stacked(np.array([at]), self._items[at].columns)
        elif hasattr(kind, "residual"):
            self._require_pytree(kind, places[0])
            yield from self._records(places)
        else:
            yield from map(self._function, places)

    def _name(self, at: int) -> str:
        return "residuals" if self._is_alone else f"residuals[{at}]"

    def _require_pytree(self, kind: type, at: int) -> None:
        if not jax.tree_util.all_leaves([self._items[at]]):
            return
        if "__init__" not in vars(kind):
            raise ModelError(
                f"{user_location()}: {self._name(at)} is of type {kind.__name__}, whose fields are "
                "not known. Decorate the class with @qx.record."
            )
        records.record(kind)  # Which leaves a class that has its own __init__ as it is.

    def _function(self, at: int) -> Group:
        function = self._items[at]
        if _is_class(function) or not callable(function):
            raise ModelError(
                f"{user_location()}: {self._name(at)} is {function!r:.60}. Give a function of the "
                "parameters, or records that have a method residual(self, params), in one list."
            )
        name = getattr(function, "__name__", type(function).__name__)
        place = f"function {name}" + ("" if self._is_alone else f" at {self._name(at)}")
        return Group(
            f"The function {name}", None, np.array([at]), lambda _: place, function=function
        )

    def _stacked(self, places: np.ndarray, stacked: Any) -> Group:
        """From stacks of one length at these places, joined end to end."""
        length = len(jax.tree.leaves(stacked)[0]) // len(places)
        return _group(
            stacked,
            np.repeat(places, length),
            lambda row: f"row {row % length} of {self._name(places[row // length])}",
        )

    def _records(self, places: np.ndarray) -> Iterator[Group]:
        """All in one group, unless their shapes or what is static in them differ."""
        members = list(map(self._items.__getitem__, places.tolist()))
        if len(members) <= MOST_STACKS:
            members = [self._with_arrays(member, at) for member, at in zip(members, places)]
        losses = getattr(members[0], "loss", None), _loss_of(type(members[0]), self._loss)
        has_loss = any(isinstance(loss, Loss) for loss in losses)
        setting = Setting(not self._is_alone, len(members), has_loss)
        if group := self._packed(members, places) or self._labelled(members, places):
            yield self._unstacked(group, setting)
            return
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for at, member in enumerate(members):
            alike[form_of(member)].append(at)
        for some in alike.values():
            stacked = packed([members[at] for at in some], type(members[0]).__name__)
            yield self._unstacked(self._listed(stacked, places[some]), setting)

    def _with_arrays(self, record: Any, at: int) -> Any:
        """A stack's fields may be the columns of a data frame."""
        if any(map(np.ma.is_masked, jax.tree.leaves(record))):
            raise ModelError(
                f"{user_location()}: {self._name(at)} has masked elements. Leave those rows out."
            )
        return jax.tree.map(lambda x: x.to_numpy() if hasattr(x, "to_numpy") else x, record)

    def _listed(self, stacked: Any, places: np.ndarray) -> Group:
        return _group(stacked, places, lambda row: self._name(places[row]))

    def _packed(self, members: list[Any], places: np.ndarray) -> Group | None:
        with suppress(ModelError):
            return self._listed(packed(members, "residuals"), places)
        return None

    def _labelled(self, members: list[Any], places: np.ndarray) -> Group | None:
        """One group, if the strings that differ are only used to look up parameters."""
        if (layout := records.layout_of(type(members[0]))) is None:
            return None
        states = list(map(layout.state, members))
        labels = {
            name: label
            for name in states[0].keys() - layout.static
            if (label := as_label([state.get(name) for state in states])) is not None
        }
        if not labels:
            return None
        blanks = dict.fromkeys(labels)
        rest = self._packed([layout.build((state | blanks).items()) for state in states], places)
        if rest is None:
            return None
        group = self._listed(layout.build((layout.state(rest.stacked) | labels).items()), places)
        return group if traces(group, self._parameters) else None

    def _unstacked(self, group: Group, setting: Setting) -> Group:
        """The group itself, unless each of its records is a stack of many."""
        if (length := stack_length(group, self._parameters, setting)) is None:
            return group
        return self._stacked(group.places, joined(group.stacked, length))


def _group(stacked: Any, places: np.ndarray, place: Callable[[int], str]) -> Group:
    return Group(f"{type(stacked).__name__}.residual", stacked, places, place)


def _with_losses(groups: list[Group], option: Any) -> list[Group]:
    kinds = [group.function or type(group.stacked) for group in groups]
    losses = option if isinstance(option, dict) else dict.fromkeys(kinds, option)
    for kind, loss in losses.items():
        if not (loss is None or isinstance(loss, Loss)):
            raise ModelError(
                f"{user_location()}: The loss is {loss!r:.60}. Give one such as "
                "qx.losses.Huber(1.0), or a dictionary from record classes to those."
            )
        if not (_is_class(kind) or kind in kinds):
            raise ModelError(
                f"{user_location()}: loss has the key {kind!r:.60}. Use a record class, or one of "
                "the functions among the residuals."
            )
    return [dataclasses.replace(x, loss=_loss_of(kind, option)) for x, kind in zip(groups, kinds)]


def _loss_of(kind: Any, option: Any) -> Any:
    if not isinstance(option, dict):
        return option
    return next((option[x] for x in getattr(kind, "__mro__", [kind]) if x in option), None)


def _is_item(thing: Any) -> bool:
    return hasattr(thing, "residual") or callable(thing) or isinstance(thing, np.ndarray)


def _is_class(thing: Any) -> bool:
    return isinstance(thing, type)
