"""Writes COUNT lines, each with a system call of its own."""

import os
import sys

for step in range(int(sys.argv[1])):
    os.write(1, b"epoch 3 step %d loss 0.4821 lr 3.0e-04\n" % step)
