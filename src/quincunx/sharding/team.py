"""The processes of JAX's distributed runtime, and what they do all at once."""

import atexit
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from quincunx.errors import ModelError, ProcessLostError, QuincunxError, ValidationError

Result = TypeVar("Result")

_SECONDS_TO_NOTICE_A_LOSS = 30
_SMALLEST_PARCEL = 4096  # Bytes.
_LEAVING = -1


def connect(
    address: str | None = None,
    processes: int | None = None,
    process: int | None = None,
    **options: Any,
) -> None:
    """Join this process to the others that run the same script, before any other use of JAX.

    Args:
        address: A free "host:port" of process 0.
        processes: How many there are.
        process: This one's number, from 0. Under Slurm or Open MPI, JAX finds all three itself.
        options: Those of `jax.distributed.initialize`.
    """
    options.setdefault("heartbeat_timeout_seconds", _SECONDS_TO_NOTICE_A_LOSS)
    jax.distributed.initialize(address, processes, process, **options)
    team()


@cache
def team() -> "Team":
    joined = Team()
    if joined.size > 1:
        # The first exchange waits only briefly for the others, and preparing data may take long.
        joined.roll_call(0)
        atexit.register(joined.leave)
    return joined


class Team:
    """Every process must make the same calls in the same order, from one thread at a time."""

    def __init__(self) -> None:
        self.size, self.rank = jax.process_count(), jax.process_index()
        devices = [jax.local_devices(rank)[0] for rank in range(self.size)]
        mesh = Mesh(np.array(devices), ("process",))
        self._device = devices[self.rank]
        self._by_process = NamedSharding(mesh, PartitionSpec("process"))
        everywhere = NamedSharding(mesh, PartitionSpec())
        self._summed = jax.jit(partial(jnp.sum, axis=0), out_shardings=everywhere)
        self._stacked = jax.jit(lambda rows: rows, out_shardings=everywhere)
        self._loss: str | None = None

    def sum(self, vector: NDArray[Any]) -> NDArray[Any]:
        return vector if self.size == 1 else self._exchange(self._summed, vector)

    def roll_call(self, number: int) -> list[int]:
        """Every process's natural number. All joint work begins so, and notices any that left."""
        numbers: list[int] = self.sum(number * (np.arange(self.size) == self.rank)).tolist()
        if _LEAVING in numbers:
            self._loss = f"Process {numbers.index(_LEAVING)} has come to the end of its script."
            raise self._lost()
        return numbers

    def leave(self) -> None:
        """Or JAX would keep this process alive for minutes, while the others waited for it."""
        if jax.distributed.is_initialized():
            with suppress(ProcessLostError):
                self.roll_call(_LEAVING)

    def gather(self, value: Result) -> list[Result]:
        """Every process's value, in order."""
        if self.size == 1:
            return [value]
        parcels = self._exchange(self._stacked, self._padded(pickle.dumps(value)))
        return [pickle.loads(parcel.data) for parcel in parcels]

    def broadcast(self, value: Any) -> Any:
        """A copy of the first process's value."""
        return pickle.loads(self.sum(self._padded(b"" if self.rank else pickle.dumps(value))).data)

    def _padded(self, parcel: bytes) -> NDArray[np.uint64]:
        """To one length in all processes. Each length is compiled for, so there are few."""
        longest = max(self.roll_call(len(parcel)))
        unit = max(_SMALLEST_PARCEL, 2 ** longest.bit_length() // 4)
        return np.frombuffer(parcel.ljust(-(-longest // unit) * unit, b"\0"), np.uint64)

    def together(self, work: Callable[[], Result]) -> Result:
        """This process's result. If the work fails in any, it raises in all, and none waits."""
        try:
            result = work()
        except BaseException as error:
            if not self._loss:
                self.gather(describe(error))
            raise
        raise_first(self.gather(None))
        return result

    def _exchange(self, program: Any, own: NDArray[Any]) -> NDArray[Any]:
        if self._loss is None:
            try:
                with jax.enable_x64(True):
                    rows = jax.make_array_from_single_device_arrays(
                        (self.size, len(own)),
                        self._by_process,
                        [jax.device_put(own[None], self._device)],
                    )
                    return np.array(program(rows).addressable_data(0))
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                self._loss = "JAX said: " + str(error).partition("\n")[0]
        raise self._lost()

    def _lost(self) -> ProcessLostError:
        return ProcessLostError(
            f"Process {self.rank} of {self.size} has lost touch with another, which has probably "
            "failed: see that one's output. Start them all again. A run with a checkpoint goes on "
            f"from there. {self._loss}"
        )


Failure = tuple[type[BaseException], str]


def describe(error: BaseException) -> Failure:
    """What other processes should raise. Not every exception survives pickling."""
    for kind in (KeyboardInterrupt, ModelError, ValidationError, QuincunxError):
        if isinstance(error, kind):
            return kind, str(error)
    return QuincunxError, f"{type(error).__name__}: {error}"


def raise_first(failures: list[Failure | None]) -> None:
    for rank, failure in enumerate(failures):
        if failure is not None:
            raise failure[0](f"In process {rank}: {failure[1]}")
