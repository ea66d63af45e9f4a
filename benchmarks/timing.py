"""Timing on one core. Import this before numpy, so that every library sees one core."""

import os
import time

ALL_CORES = os.sched_getaffinity(0)
os.sched_setaffinity(0, {max(ALL_CORES)})
os.environ.update(dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"], "1"))


def timed(call, budget=1.0, clock=time.process_time):
    """The least time of up to seven calls, made until `budget` seconds are spent, and the last result."""
    times = []
    while len(times) < 7 and (not times or sum(times) < budget):
        start = clock()
        result = call()
        times.append(clock() - start)
    return min(times), result
