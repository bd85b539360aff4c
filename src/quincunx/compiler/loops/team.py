"""Threads that help with the parts of a loop.

The calling thread posts a job on a *board*, and takes parts until none is left. So does any helper
that watches the board. With no helpers the caller takes them all, and the result is the same.
"""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from quincunx.compiler.interruption import POLL, POLL_ADDRESS, stopping_if, thread
from quincunx.compiler.loops.machine import Function, assemble, host

SHARE = "share_parts"  # The symbol by which generated code posts a job.
BOARD_BYTES = 64

_PATIENCE = 2**20  # Looks at an empty board, before a helper rests. About half a millisecond.
_REST_SECONDS = 0.001
_LOOKS_PER_POLL = 2**26  # By the caller, while it waits for its helpers' parts.

# A board has the numbers of unclaimed and of unfinished parts, a function and its context, and
# whether a part was stopped.
_TAKE_PART = """
define internal i1 @take_part(ptr %board) nounwind {
  %left = load atomic i64, ptr %board monotonic, align 8
  %is_empty = icmp eq i64 %left, 0
  br i1 %is_empty, label %none, label %claim
claim:
  %part = sub i64 %left, 1
  %outcome = cmpxchg ptr %board, i64 %left, i64 %part acquire monotonic
  %is_ours = extractvalue {i64, i1} %outcome, 1
  br i1 %is_ours, label %run, label %none
run:
  %stopped.at = getelementptr i64, ptr %board, i64 4
  %stopped = load atomic i8, ptr %stopped.at monotonic, align 8
  %is_futile = icmp ne i8 %stopped, 0
  br i1 %is_futile, label %finish, label %call
call:
  %job.at = getelementptr i64, ptr %board, i64 2
  %job = load {ptr, ptr}, ptr %job.at
  %function = extractvalue {ptr, ptr} %job, 0
  %context = extractvalue {ptr, ptr} %job, 1
  %stops = call zeroext i1 %function(ptr %context, i64 %part)
  br i1 %stops, label %stop, label %finish
stop:
  store atomic i8 1, ptr %stopped.at monotonic, align 8
  br label %finish
finish:
  %unfinished.at = getelementptr i64, ptr %board, i64 1
  atomicrmw sub ptr %unfinished.at, i64 1 release
  ret i1 true
none:
  ret i1 false
}
"""

_SHARE = f"""
declare zeroext i1 @{POLL}()
define zeroext i1 @main(ptr %board, ptr %function, ptr %context, i64 %count) nounwind {{
start:
  %unfinished.at = getelementptr i64, ptr %board, i64 1
  %function.at = getelementptr i64, ptr %board, i64 2
  %context.at = getelementptr i64, ptr %board, i64 3
  %stopped.at = getelementptr i64, ptr %board, i64 4
  store i8 0, ptr %stopped.at
  store ptr %function, ptr %function.at
  store ptr %context, ptr %context.at
  store atomic i64 %count, ptr %unfinished.at monotonic, align 8
  store atomic i64 %count, ptr %board release, align 8
  br label %work
work:
  %looks = phi i64 [1, %start], [%more, %wait], [1, %poll]
  call i1 @take_part(ptr %board)
  %unfinished = load atomic i64, ptr %unfinished.at acquire, align 8
  %is_done = icmp eq i64 %unfinished, 0
  br i1 %is_done, label %done, label %wait
wait:
  %more = add i64 %looks, 1
  %is_due = icmp eq i64 %looks, {_LOOKS_PER_POLL}
  br i1 %is_due, label %poll, label %work
poll:
  call zeroext i1 @{POLL}()  ; The helpers learn of the answer at their own polls.
  br label %work
done:
  %stopped = load i8, ptr %stopped.at
  %was_stopped = icmp ne i8 %stopped, 0
  ret i1 %was_stopped
}}
"""

_HELP = f"""
define zeroext i1 @main(ptr %board, ptr %is_over.at) nounwind {{
start:
  br label %watch
watch:
  %idle = phi i64 [0, %start], [%next, %watch]
  %has_worked = call i1 @take_part(ptr %board)
  %longer = add i64 %idle, 1
  %next = select i1 %has_worked, i64 0, i64 %longer
  %is_tired = icmp eq i64 %next, {_PATIENCE}
  %is_over = load atomic i8, ptr %is_over.at monotonic, align 1
  %is_dismissed = icmp ne i8 %is_over, 0
  %stops = or i1 %is_tired, %is_dismissed
  br i1 %stops, label %done, label %watch
done:
  ret i1 false
}}
"""


def share_address() -> int:
    return _compiled(_SHARE).address


@contextmanager
def helping(board: int, count: int) -> Iterator[None]:
    """So many threads watch the board at this address. They inherit the caller's cores."""
    watch, is_over, caller = _compiled(_HELP), ctypes.c_bool(), thread.watch

    @stopping_if(caller.must_stop)
    def help_out() -> None:
        while not is_over:  # One that starts late must not look, since the board may be gone.
            watch.call(board, ctypes.addressof(is_over))
            if not is_over:
                time.sleep(_REST_SECONDS)

    helpers = [threading.Thread(target=help_out, daemon=True) for _ in range(count)]
    try:
        for helper in helpers:
            helper.start()
        yield
    finally:
        is_over.value = True
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()


@cache
def _compiled(text: str) -> Function:
    return Function(assemble(_TAKE_PART + text, host()), {POLL: POLL_ADDRESS})
