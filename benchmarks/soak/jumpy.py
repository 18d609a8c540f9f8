"""Warmlane, with a wall clock that SIGUSR1 sets three hours on and SIGUSR2 three hours back."""

import runpy
import signal
import time

JUMP_S = 3 * 3600
offset_s, true_time = 0, time.time


def jump(signum, frame):
    global offset_s
    offset_s += JUMP_S if signum == signal.SIGUSR1 else -JUMP_S


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, jump)
    signal.signal(signal.SIGUSR2, jump)
    time.time = lambda: true_time() + offset_s
    runpy.run_module("warmlane", run_name="__main__")
