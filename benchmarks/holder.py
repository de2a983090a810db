"""An actor in a module of its own, since each of its processes imports all that this does."""

import os

import numpy as np


class Holder:
    def __init__(self, size=0):
        self.state = np.ones(size, "u1"), list(range(size // 500))

    def total(self, array):
        return float(array.sum())

    def pid(self):
        return os.getpid()
