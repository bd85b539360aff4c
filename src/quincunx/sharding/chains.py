"""Chains that take their turns in other processes, or on other devices.

The leader keeps all the state. It sends each chain out for a turn and takes it back with its draws,
so warm-up, checkpoints and Ctrl-C are those of a run in one process.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np

from quincunx.compiler.linking import Pure
from quincunx.mcmc.chain import Block, Chain
from quincunx.mcmc.driver import Keeper, Run
from quincunx.mcmc.metrics import Metric
from quincunx.mcmc.reviews import Frame, Rows
from quincunx.mcmc.runners import Report, paced
from quincunx.mcmc.samplers import Sampler
from quincunx.mcmc.settings import Settings
from quincunx.mcmc.threads import run_in_turns, usable_cores
from quincunx.mcmc.vectorised.programs import Programs
from quincunx.mcmc.vectorised.steps import Orders, Walker
from quincunx.sharding.services import Asking

_SECONDS_PER_TURN = 0.4
_SECONDS_PER_BURST = 0.02  # A process may overrun its turn by this, while the others wait.


class Turn(NamedTuple):
    chains: list[Chain]
    settings: Settings
    evidence: Rows | None  # Of the frame.


class ChainHost:
    """Runs the chains of a `Turn` on this process's threads. Returns each with its blocks."""

    def __init__(self, sampler: Sampler, frame: Frame | None) -> None:
        self._sampler, self._frame, self._budget = sampler, frame, 1

    def __call__(self, turn: Turn) -> list[tuple[Chain, list[Block]]]:
        sampler, density = self._sampler, self._density(turn.evidence)
        states = list(map(sampler.load, turn.chains))
        blocks: list[list[Block]] = [[] for _ in states]
        helpers = max(len(usable_cores()) // max(len(states), 1) - 1, 0)
        deadline = time.perf_counter() + _SECONDS_PER_TURN

        def bursts(at: int) -> Iterator[None]:
            while True:
                began, settings = time.perf_counter(), turn.settings._replace(budget=self._budget)
                states[at], block = sampler.advance(states[at], settings, density, helpers)
                blocks[at].append(_filled(block))
                now = time.perf_counter()
                self._budget = paced(int(block.work), now - began, _SECONDS_PER_BURST)
                if block.iterations >= settings.pause or now > deadline:
                    return
                yield

        if states:
            run_in_turns(map(bursts, range(len(states))), lambda: None)
        return list(zip(map(sampler.unload, states), blocks))

    def _density(self, evidence: Rows | None) -> Any:
        if self._frame is None or evidence is None:
            return None
        if not np.array_equal(evidence, self._frame.evidence):
            self._frame = self._frame.given(evidence)
        return self._frame.value_and_grad


class ShardedRun(Run):
    """Its `service` is answered by a `ChainHost` in each process."""

    def __init__(self, service: Asking, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._service = service

    def _run_chains(self, numbers: range, settings: Settings, keep: Keeper, report: Report) -> None:
        processes = self._service.team.size
        evidence = None if self.frame is None else self.frame.evidence
        while waiting := [n for n in numbers if self.standings[n].iterations < settings.pause]:
            shares = [waiting[rank::processes] for rank in range(processes)]
            chains = self._chains()
            turns = [Turn([chains[n] for n in share], settings, evidence) for share in shares]
            for share, answers in zip(shares, self._service.ask(turns)):
                for number, (chain, blocks) in zip(share, answers):
                    self._accept(number, self.sampler.load(chain), blocks, settings, keep)
            report()


class WalkerHost:
    """Advances some vectorised chains, with an equal share of them on each device."""

    def __init__(self, programs: Programs, density: Pure) -> None:
        self._programs = programs
        with jax.enable_x64(True):
            self._copies = {x: jax.device_put(density.data[0], x) for x in jax.local_devices()}

    def __call__(self, request: tuple[Walker, Any, Metric, Orders]) -> list[Any]:
        walkers, bound, metric, orders = request

        def advance(device: Any, share: Walker) -> Any:
            density: Any = SimpleNamespace(data=(self._copies[device], bound))
            with jax.enable_x64(True):
                return jax.device_get(self._programs.advance(density, share, metric, orders))

        shares = _split(walkers, [1] * len(self._copies))
        pairs = [pair for pair in zip(self._copies, shares) if len(pair[1].iterations)]
        with ThreadPoolExecutor(len(self._copies)) as threads:
            return list(threads.map(lambda pair: advance(*pair), pairs))


class ShardedPrograms:
    """Stands for `Programs`. Its `service` is answered by a `WalkerHost` in each process."""

    seconds_per_burst = _SECONDS_PER_TURN

    def __init__(self, service: Asking, programs: Programs, devices: list[int]) -> None:
        self._service, self._devices = service, devices
        self.evaluate: Callable[..., tuple[Rows, Rows]] = programs.evaluate

    def advance(
        self, density: Pure, walkers: Walker, metric: Metric, orders: Orders
    ) -> tuple[Walker, Any, int]:
        walkers, *rest = jax.device_get((walkers, density.data[1], metric))
        answers = self._service.ask([(x, *rest, orders) for x in _split(walkers, self._devices)])
        moved, draws, steps = zip(*(of_device for answer in answers for of_device in answer))
        return _joined(moved), _joined(draws), max(steps)


def _filled(block: Block) -> Block:
    count = int(block.count)
    return replace(block, positions=block.positions[:count], statistics=block.statistics[:count])


def _split(walkers: Walker, weights: list[int]) -> list[Walker]:
    edges = np.cumsum([0, *weights]) * len(walkers.iterations) // sum(weights)
    return [jax.tree.map(lambda x, at=slice(*ends): x[at], walkers) for ends in pairwise(edges)]


def _joined(parts: Any) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
