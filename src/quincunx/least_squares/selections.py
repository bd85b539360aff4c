"""Reading the options that say something about some of the parameters.

Each is one setting for everything, or follows the parameters' form down to the parts that it
concerns. A dictionary picks parts by key, field name or index, and may leave some out.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from quincunx.errors import ModelError, user_location
from quincunx.least_squares.containers import BlockDictionary, BlockList
from quincunx.least_squares.manifolds import Manifold, Patch, patches
from quincunx.least_squares.parameters import Parameters
from quincunx.records import one_level


def constant_mask(option: Any, parameters: Parameters) -> np.ndarray:
    mask = np.zeros(parameters.size, bool)
    for part, setting, place in _settings(option, parameters.positions, "constant", _are_keys):
        if isinstance(setting, bool | np.bool_):
            chosen = part if setting else None
        elif isinstance(part, np.ndarray) or not isinstance(setting, list | set | tuple | range):
            chosen = pick(part, setting, place)
        else:
            chosen = [pick(part, key, place) for key in setting]
        mask[positions_in(chosen)] = True
    return mask


def bound_vectors(option: Any, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    lower, upper = np.full(parameters.size, -np.inf), np.full(parameters.size, np.inf)
    for side, vector in enumerate((lower, upper)):
        for part, bound, place in _settings(_side(option, side), parameters.positions, "bounds"):
            for positions in jax.tree.leaves(part):
                try:
                    vector[positions] = bound
                except (TypeError, ValueError):
                    raise ModelError(
                        f"{user_location()}: {place} has the bound {bound!r:.60}, which does not "
                        f"fit parameters of shape {positions.shape}. Give a number or an array."
                    ) from None
    if (crossed := np.flatnonzero(~(lower <= upper))).size:
        at = crossed[0]
        raise ModelError(
            f"{user_location()}: The bounds of {parameters.name(at)} are {lower[at]} and "
            f"{upper[at]}. Give the lower first, and None or an infinity for no bound."
        )
    return lower, upper


def manifold_patches(option: Any, parameters: Parameters) -> list[Patch]:
    found = []
    for part, manifold, place in _settings(option, parameters.positions, "manifolds"):
        if not isinstance(manifold, Manifold):
            raise ModelError(
                f"{user_location()}: {place} is {manifold!r:.60}. Give an instance of a "
                "qx.manifolds.Manifold, such as qx.manifolds.Quaternion()."
            )
        if not 0 < manifold.tangent_size <= manifold.size:
            raise ModelError(
                f"{user_location()}: {place} has a tangent_size of {manifold.tangent_size}. It "
                f"must be from 1 to the size, which is {manifold.size}."
            )
        for positions in jax.tree.leaves(part):
            if manifold.size not in np.cumprod([1, *positions.shape[::-1]]):
                raise ModelError(
                    f"{user_location()}: {place} has points of {manifold.size} numbers, but the "
                    f"parameters have shape {positions.shape}. Put each point along the last "
                    "axis, and join manifolds with qx.manifolds.Product."
                )
            found += patches(manifold, positions.reshape(-1, manifold.size))
    return found


def pick(part: Any, key: Any, place: str) -> Any:
    """One step down from a part of `Parameters.positions`."""
    try:
        if isinstance(key, str) and isinstance(part, BlockList | BlockDictionary):
            return pick(part.stacked, key, place)
        if isinstance(key, str) and not isinstance(part, Mapping | np.ndarray):
            return getattr(part, key)
        return part[list(key) if isinstance(key, set) else key]
    except (AttributeError, LookupError, TypeError):
        form = part.shape if isinstance(part, np.ndarray) else jax.tree.map(np.shape, part)
        raise ModelError(
            f"{user_location()}: {place} asks for {key!r:.60}, which the parameters there lack. "
            f"Their shapes are {form!s:.200}."
        ) from None


def positions_in(part: Any) -> np.ndarray:
    return np.concatenate([np.empty(0, int), *jax.tree.leaves(part)], axis=None)


def _settings(
    option: Any, part: Any, place: str, is_setting: Callable[[Any], bool] = lambda _: False
) -> Iterator[tuple[Any, Any, str]]:
    """Parts of the parameters, with the setting for each and what an error calls it."""
    if isinstance(option, dict):
        for key, inner in option.items():
            yield from _settings(inner, pick(part, key, place), f"{place}[{key!r}]", is_setting)
    elif _mirrors(option, part, is_setting):
        inners = option if isinstance(option, list | tuple) else _children(option)
        for at, pair in enumerate(zip(inners, _children(part))):
            yield from _settings(*pair, f"{place}[{at}]", is_setting)
    elif option is not None:
        yield part, option, place


def _mirrors(option: Any, part: Any, is_setting: Callable[[Any], bool]) -> bool:
    """Whether the option has a setting for each of the part's children."""
    if not isinstance(option, list | tuple):
        return type(option) is type(part) and not isinstance(part, np.ndarray)
    if isinstance(part, np.ndarray):  # Plain numbers broadcast as in NumPy.
        is_sequence = part.ndim > 0 and any(x is None or isinstance(x, Manifold) for x in option)
    else:
        is_sequence = isinstance(part, list | tuple | BlockList)
    return is_sequence and len(option) == len(part) and not is_setting(option)


def _are_keys(option: Any) -> bool:
    return all(isinstance(x, int | np.integer | str) and type(x) is not bool for x in option)


def _children(tree: Any) -> list[Any]:
    if isinstance(tree, np.ndarray | BlockList):
        return list(tree)
    return [child for _, child in one_level(tree)[0]]


def _side(option: Any, side: int) -> Any:
    """The lower or the upper bounds alone."""
    if option is None:
        return None
    if isinstance(option, dict):
        return {key: _side(inner, side) for key, inner in option.items()}
    if isinstance(option, list) and all(isinstance(x, tuple) for x in option):
        return {at: _side(pair, side) for at, pair in enumerate(option)}
    if not isinstance(option, tuple | list) or len(option) != 2:
        raise ModelError(
            f"{user_location()}: Bounds are a pair (lower, upper), but one is {option!r:.60}. "
            "Use None for a side that has no bound."
        )
    return option[side]
