"""Times ping-pong and allreduce on two ranks through mpi4py, just as languages.c does.

Prints "operation bytes microseconds". See the script `languages`.
"""

import statistics
import time
from array import array
from collections.abc import Callable

from mpi4py import MPI

BATCHES = 15
COUNTS = [1, 128, 8 << 10, 128 << 10]
WORLD = MPI.COMM_WORLD
RANK: int = WORLD.rank


def pingpong(data: memoryview, into: memoryview) -> None:
    if RANK == 0:
        WORLD.Send(data, 1)
    WORLD.Recv(into, 1 - RANK)
    if RANK == 1:
        WORLD.Send(data, 0)


def measure(play: Callable[[memoryview, memoryview], None], count: int, expected: int) -> float:
    """The median time of a round, after which the second buffer must hold `expected`."""
    data, into = (memoryview(array("d", [value]) * count) for value in (RANK + 1, -1))
    rounds = 1_000_000 // (100 + count)
    times: list[float] = []
    for _ in range(BATCHES):
        WORLD.Barrier()
        begin = time.perf_counter()
        for _ in range(rounds):
            play(data, into)
        times.append(WORLD.allreduce(time.perf_counter() - begin, MPI.MAX) / rounds)
    assert set(into) == {expected}, "wrong data"
    return 1e6 * statistics.median(times)


def main() -> None:
    assert WORLD.size == 2, "it needs two ranks"
    for count in COUNTS:
        one_way = measure(pingpong, count, 2 - RANK) / 2
        total = measure(WORLD.Allreduce, count, 3)
        if RANK == 0:
            print(f"pingpong {8 * count} {one_way:.4f}\nallreduce {8 * count} {total:.4f}")


main()
