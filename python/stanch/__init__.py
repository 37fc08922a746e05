"""Find memory leaks in Python and PyTorch programs, and what holds the memory."""

import sys

__all__ = ["step"]


def step() -> None:
    """Tell `stanch run` that a step of the program has ended. Without stanch it does nothing."""
    agent = sys.modules.get("stanch._agent")
    if agent is not None:
        agent.explicit_step()
