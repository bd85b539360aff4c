"""A run on disk: a saved fit of the draws so far, with all else that it takes to go on."""

import json
import os
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from quincunx.api.runs import Sampling
from quincunx.density.fingerprint import digest, fingerprint
from quincunx.density.flat import FlatModel
from quincunx.density.starts import InitialValues
from quincunx.errors import QuincunxError, warn_user
from quincunx.mcmc.settings import Goal, Options
from quincunx.memory import require_memory
from quincunx.results.export import storage
from quincunx.results.posterior import Posterior

Identity = dict[str, Any]

_GROUP = "checkpoint"
_SAMPLER = 2  # Raise it whenever an older snapshot would go on otherwise, or not at all.
_LEAST_SECONDS_APART = 0.5
_SAMPLING_PER_WRITING = 25.0
_SECONDS_AFTER_FAILURE = 60.0
_DIFFERENCES = {
    "sampler": "by a version of Quincunx whose sampler differs",
    "model": "from another model or other data, or by versions of JAX or Quincunx that trace the "
    "model differently",
    "initial_values": "from other initial_values",
}
_REMEDY = "The file is left as it was. Give another path, or delete the file to start afresh."


def identity_of(
    flat: FlatModel, options: Options, initial_values: InitialValues | None, **choices: Any
) -> Identity:
    """All but the seed that decides a run's draws."""
    starts = jax.tree.leaves_with_path(initial_values)
    return {
        "sampler": _SAMPLER,
        "model": fingerprint(flat),
        **asdict(options),
        "initial_values": digest([x for path, value in starts for x in (str(path), value)]),
        **choices,
    }


class Checkpoint:
    """Goes on from the file at `path`, which must be of the same run, or else makes it."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        identity: Identity,
        seed: int | None,
        launch: Callable[[int], Sampling],
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise QuincunxError(f"checkpoint must be the path of a file, but it is {path!r}.")
        self._path, self._due = Path(path).expanduser().absolute(), 0.0
        arrays = self._read()
        stored = {} if arrays is None else json.loads(arrays["identity"].tobytes())
        seed = int(stored.get("seed", secrets.randbits(63)) if seed is None else seed)
        self._identity = json.dumps({**identity, "seed": seed}, default=float)
        if stored:
            self._refuse_another(stored, json.loads(self._identity))
        self._sampling = launch(seed)
        if arrays is None:
            self._write(is_finished=False)  # So a path that cannot be written fails at once.
            self._due = time.monotonic() + _LEAST_SECONDS_APART  # A first write is always slow.
        else:
            require_memory(  # The draws are read, and then copied to where there is room for more.
                2 * self._path.stat().st_size,
                f"Resuming from {self._path}",
                "Resume on a machine with more, or use qx.load for the draws so far.",
            )
            self._sampling.run.restore(storage.load(self._path).draws, arrays)
        self._work_before = self._sampling.run.gradient_evaluations

    def reach(self, goal: Goal, progress: bool | None) -> Posterior:
        fit = self._sampling.reach(goal, progress, self._update_if_due)
        self._update(is_finished=not fit.interrupted)
        return fit

    def _update_if_due(self) -> None:
        if self._sampling.run.may_snapshot(time.monotonic() >= self._due):
            self._update(is_finished=False)

    def _update(self, *, is_finished: bool) -> None:
        if self._sampling.run.gradient_evaluations == self._work_before:
            return
        try:
            self._write(is_finished=is_finished)
        except QuincunxError as error:  # The run in memory is worth more than its file.
            self._due = time.monotonic() + _SECONDS_AFTER_FAILURE
            warn_user(RuntimeWarning(f"The checkpoint is out of date. {error}"))

    def _write(self, *, is_finished: bool) -> None:
        began = time.monotonic()
        draws, arrays = self._sampling.run.snapshot()
        arrays["identity"] = np.frombuffer(self._identity.encode(), np.uint8)
        fit = self._sampling.posterior(draws, interrupted=not is_finished)
        fit.flat = None  # Or its data would be written every time.
        storage.save(fit, self._path, extra={_GROUP: arrays})
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS_APART, _SAMPLING_PER_WRITING * (now - began))

    def _read(self) -> Mapping[str, NDArray[Any]] | None:
        if not self._path.exists() or (self._path.is_file() and not self._path.stat().st_size):
            return None
        try:
            arrays = storage.read_extra(self._path, _GROUP)
        except QuincunxError as error:
            raise QuincunxError(f"The checkpoint cannot be resumed. {error} {_REMEDY}") from error
        if arrays is None:
            raise QuincunxError(f"{self._path} is a saved fit, and not a checkpoint. {_REMEDY}")
        return arrays

    def _refuse_another(self, stored: Identity, wanted: Identity) -> None:
        if name := next((name for name in wanted if stored.get(name) != wanted[name]), None):
            difference = _DIFFERENCES.get(name) or (
                f"with {name}={stored.get(name)!r}, but this call has {name}={wanted[name]!r}"
            )
            raise QuincunxError(
                f"The checkpoint {self._path} was made {difference}. qx.load reads the draws that "
                f"it has. {_REMEDY}"
            )
