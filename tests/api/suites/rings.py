"""Payload and rings that need no library."""

SIZE = 256 << 10


def payload(size=SIZE):
    return bytearray(size)


class Trainer:
    def __init__(self, batch=None):
        self.batch = payload() if batch is None else batch
        self.callback = self.fit

    def fit(self):
        pass


class Node:
    def __init__(self, batch=None):
        self.batch = payload() if batch is None else batch
        self.parent = self
