"""Python ranks that get stuck. They use ctypes on the library that the first argument names."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
import time

WORLD, INT, SUM = (ctypes.c_void_p(handle) for handle in (0x101, 0x209, 0x21))
THREAD_MULTIPLE = 4096

mpi, rank = ctypes.CDLL(sys.argv[1]), ctypes.c_int()


def raises() -> None:
    if rank.value == 2:
        raise ValueError("bad shard")
    mpi.MPI_Barrier(WORLD)  # site: meeting


def unwinds() -> None:
    try:
        if rank.value == 2:
            raise KeyError("no such layer")
        mpi.MPI_Barrier(WORLD)
    finally:
        mpi.MPI_Probe(0, 0, WORLD, None)  # site: closing


def negotiate() -> None:
    ours, total = ctypes.c_int(), ctypes.c_int()
    while mpi.MPI_Allreduce(ctypes.byref(ours), ctypes.byref(total), 1, INT, SUM, WORLD) == 0:
        time.sleep(0.01)


def background_loop() -> None:
    threading.Thread(target=negotiate).start()
    if rank.value == 2:
        time.sleep(600)  # site: loading
    threading.Event().wait()


def dozes() -> None:
    threading.Thread(target=negotiate).start()
    while rank.value == 2:
        time.sleep(0.5)  # site: retrying
    lock, libc = ctypes.c_int(), ctypes.CDLL(None)
    libc.pthread_spin_init(ctypes.byref(lock), 0)
    while rank.value == 0:
        libc.pthread_spin_lock(ctypes.byref(lock))  # the second time, for ever
    while True:
        time.sleep(0.5)


def sums() -> None:
    ours, total = ctypes.c_int(), ctypes.c_int()
    time.sleep(0.5 if rank.value == 2 else 0)
    mpi.MPI_Allreduce(ctypes.byref(ours), ctypes.byref(total), 1, INT, SUM, WORLD)  # site: summing
    mpi.MPI_Comm_dup(WORLD, ctypes.byref(ctypes.c_void_p()))  # site: leaking


def all_in_background() -> None:
    threading.Thread(target=negotiate).start()
    threading.Event().wait()


if sys.argv[2] == "never_starts" and os.environ["PMI_RANK"] == "2":
    time.sleep(600)  # site: importing
threading.Thread(target=threading.Event().wait, daemon=True).start()
mpi.MPI_Init_thread(None, None, THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
atexit.register(mpi.MPI_Finalize)
mpi.MPI_Comm_rank(WORLD, ctypes.byref(rank))
globals()[sys.argv[2]]()
