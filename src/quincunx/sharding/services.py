"""Process 0 leads a fit, and asks all processes for its costly parts.

So only one process has timers, a progress bar and a checkpoint, and processors that round
differently cannot drift apart.
"""

import signal
import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

import numpy as np

from quincunx.density.log_density import Vector
from quincunx.errors import QuincunxError
from quincunx.sharding.team import Failure, Team, describe, raise_first

Result = TypeVar("Result")

_serial_numbers = count()  # All processes make their services together, and so in one order.


class Service(ABC):
    def __init__(self, team: Team) -> None:
        self.team, self._lock = team, threading.Lock()
        self._is_interrupted, self._serial_number = False, next(_serial_numbers)

    def require_same_call(self, argument: bytes = b"") -> None:
        """Or the processes would add up parts of different things."""
        first, *others = self.team.roll_call(zlib.crc32(argument, self._serial_number))
        for rank in (rank for rank, own in enumerate(others, 1) if own != first):
            raise QuincunxError(
                f"Processes 0 and {rank} have made different calls. All must use the same sharded "
                "density at the same time, and evaluate it at exactly the same point."
            )

    def lead(self, work: Callable[[], Result]) -> Result:
        """All processes call this. The first does the work, and each gets a copy of its result."""

        def play_part() -> Result | None:
            if self.team.rank:
                self._serve()
                return None
            try:
                return work()
            finally:
                self._dismiss()

        with self._deferring_ctrl_c():
            if self.team.size == 1:
                return work()
            self.require_same_call()
            result: Result = self.team.broadcast(self.team.together(play_part))
            return result

    @abstractmethod
    def _serve(self) -> None:
        """Answer the leader until it dismisses this process."""

    @abstractmethod
    def _dismiss(self) -> None: ...

    def _attempt(self, work: Callable[[], Result]) -> tuple[Result | None, Failure | None]:
        """A process must go on answering after a failure, so that is only the leader's to raise."""
        if self._is_interrupted:
            self._is_interrupted = False
            return None, describe(KeyboardInterrupt())
        try:
            return work(), None
        except (Exception, KeyboardInterrupt) as error:  # Machine code may be told to stop.
            return None, describe(error)

    @contextmanager
    def _deferring_ctrl_c(self) -> Iterator[None]:
        """To the next request, since one that was left half done would put the team out of step."""
        usual = signal.getsignal(signal.SIGINT)
        if not callable(usual) or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "_is_interrupted", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)
            self._is_interrupted = False


class Summing(Service):
    """The sum of each process's `own` value and gradient, at a point of `dim` numbers."""

    def __init__(self, team: Team, own: Callable[[Vector], Vector], dim: int) -> None:
        super().__init__(team)
        self._own, self._dim = own, dim

    def ask(self, point: Vector) -> Vector:
        """For any of the leader's threads."""
        with self._lock:
            self.team.sum(np.append(1.0, point))
            return self.total(point)

    def total(self, point: Vector) -> Vector:
        """For all processes at once."""
        total, failures = self._reply(point)
        raise_first(failures)
        return total

    def _reply(self, point: Vector) -> tuple[Vector, list[Failure | None]]:
        own, failure = self._attempt(lambda: self._own(point))
        sums = self.team.sum(np.ones(self._dim + 2) if own is None else np.append(0.0, own))
        return sums[1:], self.team.gather(failure) if sums[0] else []

    def _serve(self) -> None:
        while (request := self.team.sum(np.zeros(self._dim + 1)))[0]:
            self._reply(request[1:])

    def _dismiss(self) -> None:
        self.team.sum(np.zeros(self._dim + 1))


class Asking(Service):
    """Each process's `answer` to a request of its own."""

    def __init__(self, team: Team, answer: Callable[[Any], Any]) -> None:
        super().__init__(team)
        self._answer = answer

    def ask(self, requests: Sequence[Any]) -> list[Any]:
        self.team.broadcast([None, *requests[1:]])
        own, failure = self._attempt(lambda: self._answer(requests[0]))
        answers, failures = zip(*self.team.gather((None, failure)))
        raise_first(list(failures))
        return [own, *answers[1:]]

    def _serve(self) -> None:
        while requests := self.team.broadcast(None):
            self.team.gather(self._attempt(lambda: self._answer(requests[self.team.rank])))

    def _dismiss(self) -> None:
        self.team.broadcast(None)
