"""Learning-rate schedules: each gives the factor for one step, so none has a state to save."""

import math


def constant(step: int, steps: int) -> float:
    return 1.0


def one_cycle(step: int, steps: int, warmup: float) -> float:
    """A straight rise over the first `warmup` of training, then a straight fall to zero."""
    done = (step + 0.5) / steps
    return done / warmup if done < warmup else (1 - done) / (1 - warmup)


def cosine(step: int, steps: int, warmup: float) -> float:
    """The same rise, then half a cosine wave down to zero."""
    done = (step + 0.5) / steps
    return done / warmup if done < warmup else (1 + math.cos(math.pi * (done - warmup) / (1 - warmup))) / 2
