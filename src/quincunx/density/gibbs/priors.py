"""Proposals from a site's own distribution, which reach every part of any support."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.summands import State, typed
from quincunx.density.latents import PIECE, LatentTrace, chooser
from quincunx.model.site import Site
from quincunx.probability.arrays import split_shape
from quincunx.probability.wrappers import unwrapped


class Proposal(NamedTuple):
    """For each event. Where a site's branch is not taken, all are zero."""

    draw: Array
    log_hastings: Array
    is_made: Array


def propose(flat: FlatModel, state: State, name: str, seed: Array) -> Proposal:
    """A draw for each of a site's events, given the present values of all that runs before it."""
    inputs = typed(flat.terms, state)
    notes = flat.run_under(_Proposing(inputs, name, jax.random.key(seed)))[name].notes
    return Proposal(*(notes[field] for field in Proposal._fields))


class _Proposing(LatentTrace):
    def __init__(self, inputs: State, name: str, key: Array) -> None:
        super().__init__(chooser(inputs), forgotten=())
        self._name, self._key = name, key

    def process(self, site: Site) -> Site:
        site = super().process(site)
        if site.name != self._name or PIECE not in site.notes or site.distribution is None:
            return site
        core = unwrapped(site.distribution)
        batch_shape, _ = split_shape(site.value.shape, core.event_dim)
        draw = core.expand(batch_shape).sample(site.key_at_step(self._key)).astype(float)
        log_hastings = core.log_prob(site.value) - core.log_prob(draw)
        proposal = Proposal(draw, log_hastings, jnp.ones(batch_shape, bool))
        return replace(site, notes={**site.notes, **proposal._asdict()})
