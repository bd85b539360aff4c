"""Classes that are JAX pytrees."""

import dataclasses
import enum
import os
from collections.abc import Callable, Iterable
from datetime import date
from functools import cached_property, partial
from types import MemberDescriptorType
from typing import Any, TypeVar, dataclass_transform, overload

import jax
import numpy as np

_Class = TypeVar("_Class")
_STATIC = "static"  # JAX's own key in a field's metadata.
_LABELS = (str, bytes, enum.Enum, type, np.dtype, os.PathLike, date, range, slice, frozenset)
_CONTAINERS = (tuple, list, dict)

_layouts: dict[type, "Layout"] = {}
_traced_types: set[type] = set()  # Those that flattening has met, and found never to be static.


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a field that is part of a record's structure, not one of its leaves.

    JAX never traces a static field, and compiles again when it changes. It must be hashable.
    """
    return dataclasses.field(default=default, kw_only=kw_only, metadata={_STATIC: True})


@overload
def record(cls: type[_Class], /) -> type[_Class]: ...
@overload
def record(*, static_fields: str | Iterable[str]) -> Callable[[type[_Class]], type[_Class]]: ...
@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(static,))
def record(cls: Any = None, /, *, static_fields: str | Iterable[str] = ()) -> Any:
    """Make a class a pytree, so that it passes through JAX's transformations and through loops.

    A dataclass, or a class with its own `__init__`, is otherwise left as it is. Any other becomes a
    frozen dataclass that compares by identity, since `==` on arrays has no single truth value.
    Strings, functions and the `static_fields` are part of the structure, and are never traced.
    """
    if cls is None:
        return partial(record, static_fields=static_fields)
    if cls in _layouts or issubclass(cls, tuple):  # JAX already knows named tuples.
        return cls
    is_ours = False
    if not (_is_dataclass_itself(cls) or _sets_its_own_attributes(cls)):
        is_ours = not dataclasses.is_dataclass(cls) or _is_frozen(cls)  # A base may be mutable.
        dataclasses.dataclass(frozen=is_ours, eq=False, repr=not _has_written_repr(cls))(cls)
    names = [static_fields] if isinstance(static_fields, str) else static_fields
    layout = _layouts[cls] = Layout(cls, names, has_only_fields=is_ours)
    jax.tree_util.register_pytree_with_keys(
        cls, layout.flatten_with_keys, layout.unflatten, layout.flatten
    )
    return cls


def layout_of(cls: type) -> "Layout | None":
    """None unless the class is a record."""
    return _layouts.get(cls)


def is_static_type(kind: type) -> bool:
    """Whether its values are labels or functions, which JAX cannot trace."""
    if jax.tree_util.is_tree_node(kind) or issubclass(kind, int | float):
        return False
    return issubclass(kind, _LABELS) or any("__call__" in vars(base) for base in kind.__mro__)


def one_level(tree: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """A pytree's children with their paths, and the structure that joins them."""
    return jax.tree.flatten_with_path(tree, is_leaf=lambda part: part is not tree)


class Layout:
    """Where a record's instances keep their state, and which parts of it are static."""

    def __init__(self, cls: type, static_names: Iterable[str], has_only_fields: bool) -> None:
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        bases = (_layouts[base] for base in cls.__mro__ if base in _layouts)
        self.static: frozenset[str] = frozenset(static_names).union(
            (field.name for field in fields if field.metadata.get(_STATIC)),
            *(base.static for base in bases),
        )
        members = {name: x for base in cls.__mro__[::-1] for name, x in vars(base).items()}
        self._slots = [name for name, x in members.items() if type(x) is MemberDescriptorType]
        self._caches = {name for name, x in members.items() if isinstance(x, cached_property)}
        self._cls, self._order = cls, {field.name: at for at, field in enumerate(fields)}
        self._has_only_fields = has_only_fields and not self._slots
        self._leaf_names = tuple(name for name in self._order if name not in self.static)
        self._static_names = tuple(name for name in self._order if name in self.static)

    def state(self, instance: Any) -> dict[str, Any]:
        """The instance's attributes, in an order that all instances share."""
        found = getattr(instance, "__dict__", {})
        if self._has_only_fields:
            return {name: found.get(name, getattr(self._cls, name, None)) for name in self._order}
        found = found | {x: getattr(instance, x) for x in self._slots if hasattr(instance, x)}
        names = sorted(found.keys() - self._caches, key=lambda x: (self._order.get(x, -1), x))
        return {name: found[name] for name in names}

    def build(self, state: Iterable[tuple[str, Any]]) -> Any:
        # JAX rebuilds pytrees around placeholders, which __init__ and __post_init__ must not see.
        instance: Any = object.__new__(self._cls)
        for name, value in state:
            object.__setattr__(instance, name, value)
        return instance

    def flatten(self, instance: Any) -> tuple[list[Any], tuple[Any, ...]]:
        if self._has_only_fields:  # The path that distributions take, many times in each trace.
            found = vars(instance)
            leaves = [found[name] for name in self._leaf_names]
            if _traced_types.issuperset(map(type, leaves)):
                statics = tuple([(x, getattr(instance, x)) for x in self._static_names])
                return leaves, (self._leaf_names, statics)
        state = self.state(instance)
        fixed = {name: x for name, x in state.items() if name in self.static or _is_static(x)}
        names = tuple(name for name in state if name not in fixed)
        return [state[name] for name in names], (names, tuple(map(_as_structure, fixed.items())))

    def flatten_with_keys(self, instance: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        leaves, structure = self.flatten(instance)
        return list(zip(map(jax.tree_util.GetAttrKey, structure[0]), leaves)), structure

    def unflatten(self, structure: tuple[Any, ...], leaves: Iterable[Any]) -> Any:
        names, statics = structure
        return self.build((*zip(names, leaves), *statics))


def _is_static(value: Any) -> bool:
    kind = type(value)
    if kind in _CONTAINERS:
        parts = value.values() if kind is dict else value
        return bool(parts) and all(map(_is_static, parts))
    if kind not in _traced_types and not is_static_type(kind):
        _traced_types.add(kind)
    return kind not in _traced_types


def _as_structure(attribute: tuple[str, Any]) -> tuple[str, Any]:
    """A list or dictionary is copied, or JAX's caches would not see a later change to it."""
    name, value = attribute
    return name, value.copy() if type(value) in (list, dict) else value


def _is_dataclass_itself(cls: type) -> bool:
    return "__dataclass_fields__" in vars(cls)


def _is_frozen(cls: Any) -> bool:
    return hasattr(cls, "__dataclass_params__") and cls.__dataclass_params__.frozen


def _sets_its_own_attributes(cls: type) -> bool:
    """Whether `__init__` is written by hand, and has no frozen fields that it could not assign."""
    author = next(base for base in cls.__mro__ if "__init__" in vars(base))
    is_written = author is not object and not _is_dataclass_itself(author)
    return is_written and not (_is_frozen(cls) and dataclasses.fields(cls))


def _has_written_repr(cls: type) -> bool:
    """Whether the class or a plain base defines a repr, which a generated one must not hide."""
    return any(
        "__repr__" in vars(base) and not _is_dataclass_itself(base) for base in cls.__mro__[:-1]
    )
