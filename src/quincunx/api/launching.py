"""Setting up chains for a model: where they start, what moves them, and what is stored of them."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from quincunx.api.devices import Plan
from quincunx.density.centring.frames import Frame
from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.sweep import Sweep
from quincunx.density.log_density import CompiledDensity, Sites, Vector, XlaFunction
from quincunx.density.starts import InitialValues, Start, find_starts, given_starts
from quincunx.errors import QuincunxError
from quincunx.mcmc.chain import Start as ChainStart
from quincunx.mcmc.driver import Run
from quincunx.mcmc.held import HeldStart
from quincunx.mcmc.keeping import Arrays, Indices
from quincunx.mcmc.runners import Runner
from quincunx.mcmc.samplers import NativeSampler, Sampler, XlaSampler
from quincunx.mcmc.settings import Layout, Options
from quincunx.mcmc.vectorised.programs import Programs
from quincunx.mcmc.vectorised.runs import VectorisedRun
from quincunx.wording import quoted, suggestion

_samplers: WeakKeyDictionary[CompiledDensity, dict[Layout, Sampler]] = WeakKeyDictionary()
_vectorised: WeakKeyDictionary[CompiledDensity, dict[tuple[int, str], Programs]] = (
    WeakKeyDictionary()
)


def stored_names(flat: FlatModel, sites: Collection[str] | None) -> tuple[str, ...]:
    """In the model's order."""
    if sites is None:
        return flat.site_names
    if isinstance(sites, str) or not isinstance(sites, Collection) or not len(sites):
        raise QuincunxError(
            f"sites must be a list of the names to store, such as [{flat.site_names[0]!r}], but "
            f"it is {sites!r}."
        )
    for name in (name for name in sites if name not in flat.site_names):
        raise QuincunxError(
            f"sites has {name!r}, which cannot be stored.{suggestion(name, flat.site_names)} The "
            f"latent and deterministic sites are: {quoted(flat.site_names)}."
        )
    return tuple(name for name in flat.site_names if name in set(sites))


def new_run(
    flat: FlatModel,
    plan: Plan,
    seed: int | None,
    initial_values: InitialValues | None,
    names: tuple[str, ...],
) -> Runner:
    compiled, options = plan.compiled, plan.options

    def launch(count: int, *occasion: int) -> tuple[list[Start], NDArray[np.uint64], int]:
        # No generator outlives a launch, so a checkpoint needs only the seed.
        generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=occasion))
        streams = generator.integers(2**64, size=count, dtype=np.uint64)
        count = options.superchains or count
        if initial_values is None:
            starts, evaluations = find_starts(flat, compiled, count, generator)
        else:
            starts, evaluations = given_starts(flat, compiled, count, initial_values)
        return starts, streams, evaluations

    def launch_scouts(count: int, pause: int) -> tuple[list[ChainStart], NDArray[np.uint64], int]:
        starts, streams, evaluations = launch(count, pause)
        return _split(starts, None)[0], streams, evaluations

    starts, streams, evaluations = launch(options.chains)
    moving, held = _split(starts, compiled.sweep)
    recorder = _Recorder(compiled, names, streams)
    frame = frame_of(compiled, options)
    run: Run | VectorisedRun
    if options.vectorised:
        density, programs = programs_for(compiled, options)
        programs = plan.programs or programs
        run = VectorisedRun(programs, density, moving, streams, options, recorder, frame)
    else:
        scouts = launch_scouts if initial_values is None and frame is None else None
        sampler = partial(sampler_for, compiled)
        run = plan.threaded_run(sampler, moving, streams, options, recorder, held, frame, scouts)
    run.other_gradients += evaluations
    return run


def as_points(compiled: CompiledDensity, rows: Vector) -> Vector:
    """The density's vectors, from a run's positions with their held variables."""
    return rows if compiled.sweep is None else compiled.sweep.join(rows)


@dataclass(frozen=True)
class _Recorder:
    compiled: CompiledDensity
    names: tuple[str, ...]
    seeds: NDArray[np.uint64]  # Of each chain, for the sites that are summed out.

    def blank(self, chains: int, draws: int) -> Sites:
        return self.compiled.empty_sites(chains, draws, names=self.names)

    def record(self, sites: Arrays, chain: int, first: int, points: Vector) -> None:
        rest = {name: values[chain, first:] for name, values in sites.items()}
        seed = int(self.seeds[chain]) + first
        self.compiled.constrain_into(rest, as_points(self.compiled, points), seed)

    def record_each(self, sites: Arrays, chains: Indices, draws: Indices, points: Vector) -> None:
        seeds = self.seeds[chains] + draws.astype(np.uint64)
        constrainer = self.compiled.constrainer(self.names).side_by_side
        for some, values in constrainer.over(len(sites), points, seeds):
            for site, rows in zip(sites.values(), values):
                site[chains[some], draws[some]] = rows


def _split(starts: list[Start], sweep: Sweep | None) -> tuple[list[ChainStart], list[HeldStart]]:
    """The part of each start that NUTS moves, and any that it holds still."""
    if sweep is None:
        return [start[:3] for start in starts], []
    moving, held = [], []
    for start in starts:
        position, vector = sweep.split(start.position, start.tuning)
        moving.append((position, start.log_density, sweep.split(start.gradient)[0]))
        held.append(HeldStart(vector, sweep.variables, sweep.cost))
    return moving, held


def frame_of(compiled: CompiledDensity, options: Options) -> Frame | None:
    """The model's own coordinates, if warm-up may choose others."""
    if (centring := compiled.centring) is None:
        return None
    return (centring.side_by_side if options.vectorised else centring).as_written


def programs_for(compiled: CompiledDensity, options: Options) -> tuple[XlaFunction, Programs]:
    """With the density that they take."""
    frame = frame_of(compiled, options)
    density = compiled.gradient if frame is None else frame.value_and_grad
    known, key = _vectorised.setdefault(compiled, {}), (options.chains, options.precision)
    if key not in known:
        known[key] = Programs(density, options.chains, compiled.dim, options.precision)
    return density, known[key]


def sizes_of(compiled: CompiledDensity) -> tuple[int, int]:
    """Of the vector that NUTS moves, and of the one that it holds still."""
    sweep = compiled.sweep
    return (sweep.dim, sweep.held_size) if sweep else (compiled.dim, 0)


def sampler_for(compiled: CompiledDensity, layout: Layout) -> Sampler:
    known = _samplers.setdefault(compiled, {})
    if layout not in known:
        sweep = compiled.sweep
        gradient, jump = (sweep.value_and_grad, sweep.jump) if sweep else (compiled.gradient, None)
        if compiled.centring:
            gradient = compiled.centring.as_written.value_and_grad
        if isinstance(gradient, XlaFunction):
            dim, held = sizes_of(compiled)
            known[layout] = XlaSampler(layout, gradient, dim, jump, held)
        else:
            known[layout] = NativeSampler(layout, gradient, jump)
    return known[layout]
