"""A run as plain arrays, from which an equal run in another process can go on."""

from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from quincunx.mcmc.driver import Run, Standing
from quincunx.mcmc.keeping import Arrays, Kept
from quincunx.mcmc.reviews import Review
from quincunx.mcmc.schedule import Schedule


def snapshot(run: Run) -> tuple[int, dict[str, NDArray[Any]]]:
    """The number of draws that every chain has finished, and all of the run but for their sites.

    Other threads may be running the chains. What they keep meanwhile is made again on resuming.
    """
    standings = list(run.standings)
    finished, begun, kept = run.draws_finished(standings), run.draws_begun(standings), run.kept
    leaves = [jax.tree.leaves(run.sampler.unload(standing.state)) for standing in standings]
    arrays = {
        "counts": np.array([(x.iterations, x.gradients) for x in standings]),
        "other_gradients": np.array(run.other_gradients),
        "schedule": np.array(astuple(run.schedule)),
        "trajectories": kept.trajectories[:, : begun * run.schedule.thin],
    }
    arrays |= {f"state_{n}": np.stack(leaf) for n, leaf in enumerate(zip(*leaves))}
    arrays |= {f"ahead_{n}": x[:, finished:begun] for n, x in enumerate(kept.sites.values())}
    arrays |= {f"rejected_{n}": np.array(list(points)) for n, points in enumerate(kept.rejected)}
    if run.frame is not None:
        arrays["evidence"] = run.frame.evidence
    if review := run.review:
        arrays["window"] = np.array([review.window.start, review.window.stop])
        arrays["window_positions"] = review.positions
        arrays["window_statistics"] = review.statistics
    return finished, arrays


def restore(run: Run, finished: Arrays, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Bring a new run to where a snapshot was taken. It had `finished` these sites."""
    chains, sampler = run.options.chains, run.sampler
    structure = jax.tree.structure(sampler.unload(run.standings[0].state))
    states = zip(*(arrays[f"state_{n}"] for n in range(structure.num_leaves)))
    run.standings = [
        Standing(sampler.load(structure.unflatten(leaves)), *counts)
        for leaves, counts in zip(states, arrays["counts"].tolist())
    ]
    run.other_gradients = int(arrays["other_gradients"])
    warmup, thin, next_pause, last_pause, main_time = arrays["schedule"].tolist()
    run.schedule = Schedule(int(warmup), int(thin), next_pause, int(last_pause), main_time)

    kept = run.kept = Kept(run.recorder, chains, run.draws_begun(run.standings), int(thin))
    kept.trajectories[:] = arrays["trajectories"]
    kept.fill(finished)
    ahead = {name: arrays[f"ahead_{n}"] for n, name in enumerate(kept.sites)}
    kept.fill(ahead, first=run.draws_finished(run.standings))
    kept.rejected = [list(arrays[f"rejected_{n}"]) for n in range(chains)]

    if run.frame is not None:
        run.frame = run.frame.given(arrays["evidence"])
    if "window" in arrays:
        review = run.review = Review(range(*arrays["window"].tolist()), chains, run.dim)
        review.positions[:] = arrays["window_positions"]
        review.statistics[:] = arrays["window_statistics"]
