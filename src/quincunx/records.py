"""Frozen dataclasses that are JAX pytrees."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeVar, dataclass_transform

import jax

_Class = TypeVar("_Class")
_STATIC = "quincunx.static"


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a field that is part of a record's structure, not one of its leaves.

    JAX never traces a static field, and compiles again when it changes. It must be hashable.
    """
    return dataclasses.field(default=default, kw_only=kw_only, metadata={_STATIC: True})


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(static,))
def record(cls: type[_Class]) -> type[_Class]:
    """Make a class a frozen dataclass and a pytree whose leaves are its non-static fields.

    Records compare by identity, since `==` on arrays has no single truth value.
    """
    dataclasses.dataclass(frozen=True, eq=False, repr=not _has_written_repr(cls))(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    leaf_names = tuple(field.name for field in fields if _STATIC not in field.metadata)
    static_names = tuple(field.name for field in fields if _STATIC in field.metadata)
    keys = tuple(jax.tree_util.GetAttrKey(name) for name in leaf_names)

    def flatten(instance: _Class) -> tuple[list[Any], tuple[Any, ...]]:
        leaves = [vars(instance)[name] for name in leaf_names]
        return leaves, tuple(getattr(instance, name) for name in static_names)

    def flatten_with_keys(instance: _Class) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        leaves, statics = flatten(instance)
        return list(zip(keys, leaves)), statics

    def unflatten(statics: tuple[Any, ...], leaves: Iterable[Any]) -> _Class:
        # JAX rebuilds pytrees around placeholders, which __post_init__ must not see.
        instance = object.__new__(cls)
        for name, value in (*zip(leaf_names, leaves), *zip(static_names, statics)):
            object.__setattr__(instance, name, value)
        return instance

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def _has_written_repr(cls: type) -> bool:
    """Whether the class or a plain base defines a repr, which a generated one must not hide."""
    return any(
        "__repr__" in vars(base) and "__dataclass_fields__" not in vars(base)
        for base in cls.__mro__[:-1]
    )
