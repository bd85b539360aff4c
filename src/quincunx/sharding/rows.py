"""A log density whose rows are shared among processes, and among the devices of each."""

import copy
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

import jax
import numpy as np

from quincunx.compiler.jit import Backend, check_backend
from quincunx.compiler.native import calling_python
from quincunx.density.centring.hierarchy import Hierarchy, find_hierarchy
from quincunx.density.fingerprint import fingerprint
from quincunx.density.flat import FlatModel
from quincunx.density.jacobians import compile_terms
from quincunx.density.log_density import (
    CompiledDensity,
    LogDensity,
    NativeDensity,
    Vector,
    XlaDensity,
)
from quincunx.density.signatures import Data
from quincunx.density.starts import find_starts
from quincunx.errors import QuincunxError, warn_user
from quincunx.model.stack import Model
from quincunx.sharding.agreement import shared_sites
from quincunx.sharding.devices import SpreadGradient
from quincunx.sharding.services import Summing
from quincunx.sharding.shard import Shard
from quincunx.sharding.team import Team, team
from quincunx.tracebacks import entry_point

Result = TypeVar("Result")


@entry_point
def shard_rows(
    model_or_density: Model | LogDensity,
    data: Data = None,
    *,
    plate: str,
    backend: Backend = "auto",
) -> LogDensity:
    """The density of a model on all the processes' rows, where each has loaded only its own.

    Every process must call this, and then make the same calls on the result.

    Args:
        model_or_density: A model, or a `LogDensity` such as `from_numpyro` returns.
        data: The model's arguments by name, with this process's rows.
        plate: The name of the plate of rows. Sites outside it count once.
        backend: "xla" spreads a process's rows over its devices. "auto" does so if it has a GPU
            or several devices, and is otherwise native.
    """

    def own_shard() -> Shard:
        check_backend(backend)
        if not isinstance(model_or_density, LogDensity):
            return Shard.of(FlatModel(model_or_density, data), plate)
        if data is not None:
            raise QuincunxError("A LogDensity already holds its own data. Leave the data out.")
        return Shard.of(model_or_density.flat, plate)

    return ShardedDensity(team().together(own_shard), backend, team())


class ShardedDensity(LogDensity):
    """The sampler or optimiser runs on the first process's CPU, and asks all for each gradient."""

    def __init__(self, shard: Shard, backend: Backend, team: Team) -> None:
        self.dim, self.is_free_to_move = shard.flat.dim, False
        if team.size > 1:
            team.together(shard.check_is_divisible)
        own = team.together(lambda: _OwnRows(shard, backend, counts_priors=team.rank == 0))
        self.flat = shard.flat if team.size == 1 else _of_all_rows(shard, own, team)
        self.fallback_reason = own.fallback_reason
        self._service = Summing(team, own.contribution, self.dim)
        self._default = team.together(
            lambda: _Leader(self.flat, find_hierarchy(self.flat), self._service, own.backend)
        )

    def value_and_grad(self, x: Any) -> tuple[Any, Any]:
        if isinstance(x, jax.core.Tracer):
            raise QuincunxError("JAX cannot trace a sharded density. Call it on a NumPy array.")
        self._service.require_same_call(np.asarray(x, np.float64).tobytes())
        total = self._service.total(self._checked(x))
        return total[0], total[1:]

    def compiled(self, backend: Backend) -> CompiledDensity:
        if backend not in ("auto", self.backend):
            raise QuincunxError(
                f"These rows were sharded for the {self.backend} back end, but this call needs "
                f"{backend!r}. Give backend to shard_rows, and no options of vectorised chains."
            )
        return self._default

    def lead(self, fit: Callable[[], Result]) -> Result:
        return self._service.lead(fit)


class _OwnRows:
    """This process's model, as if it were the only one."""

    sweep = None

    def __init__(self, shard: Shard, backend: Backend, *, counts_priors: bool) -> None:
        flat, devices = shard.flat, jax.local_devices()
        has_more_than_a_cpu = len(devices) > 1 or devices[0].platform != "cpu"
        self.backend: Backend = "xla"
        self.fallback_reason: str | None = None
        if backend == "xla" or (backend == "auto" and has_more_than_a_cpu):
            self._gradient: Any = SpreadGradient(flat)
        else:
            alone = LogDensity(flat, backend)
            compiled, self.fallback_reason = alone.compiled("auto"), alone.fallback_reason
            self._gradient, self.backend = compiled.gradient, compiled.backend
        priors = [x for name in shard.outside for x in flat.terms.results.terms[name]]
        compiler = (NativeDensity if self.backend == "native" else XlaDensity).compiler
        self._priors = None if counts_priors else compile_terms(flat, priors, compiler)
        # Only this process could say which of its rows is at fault.
        density = cast(CompiledDensity, self)
        (self.start,), _ = find_starts(flat, density, 1, np.random.default_rng(0))

    def value_and_grad(self, x: Vector) -> tuple[float, Vector]:
        value, gradient = self._gradient(x)
        return value[()], gradient

    def contribution(self, x: Vector) -> Vector:
        own: Vector = np.append(*self._gradient(x))
        if self._priors is not None and np.isfinite(own).all():
            own -= np.append(*self._priors(x))
        return own


class _Leader(NativeDensity):
    is_sharded = True

    def __init__(
        self, flat: FlatModel, hierarchy: Hierarchy | None, service: Summing, backend: Any
    ) -> None:
        self._service, self.backend = service, backend
        super().__init__(flat, hierarchy)

    @cached_property
    def minibatches(self) -> None:
        return None

    def _compile_gradient(self) -> Any:
        def ask(x: Vector) -> list[Vector]:
            total = self._service.ask(x)
            return [total[0], total[1:]]

        return calling_python(ask, np.zeros(self.dim), like=[np.zeros(()), np.zeros(self.dim)])


def _of_all_rows(shard: Shard, own: _OwnRows, team: Team) -> FlatModel:
    """With only the sites that all processes share, and with a record of the others' rows."""
    flat = copy.copy(shard.flat)
    shared = shared_sites(shard, team.broadcast(own.start.position), team)
    flat.site_names = tuple(name for name in flat.site_names if name in shared)
    flat.labels = {name: flat.labels[name] for name in flat.site_names}
    flat.missing = dict(sum(map(Counter, team.gather(flat.missing)), Counter()))
    fingerprints = team.gather(fingerprint(flat))
    if (first := fingerprints.index(fingerprints[team.rank])) != team.rank:
        warn_user(
            UserWarning(
                f"Processes {first} and {team.rank} have the same rows, which will count twice. "
                "Give each process its own share of them."
            )
        )
    flat.other_rows = tuple(fingerprints[1:])
    return flat
