"""Spends 10 ms of CPU on each of STEPS steps, logs each, and writes the time it took to FILE.

A step ends by the process's own CPU clock. What the loop takes beyond STEPS * 10 ms is
therefore the time that others took from it, free of the noise of a fixed amount of work.
"""

import sys
import time

began, used = time.perf_counter(), time.process_time()
for step in range(1, int(sys.argv[1]) + 1):
    while time.process_time() < used + step / 100:
        sum(range(1000))
    print(f"epoch 1 step {step} loss {1 / step:.4f} lr 3.0e-04", flush=True)
with open(sys.argv[2], "w") as file:
    file.write(str(time.perf_counter() - began))
