"""What a reader hands to `preprocess`, whatever the source."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from steadfit.schema.processed import Finding, Input, SplitName


@dataclass(frozen=True)
class Encoded:
    input: Input
    x: np.ndarray  # one entry for each example; may be memory-mapped
    findings: list[Finding] = field(default_factory=list)
    cells: pd.DataFrame | None = None  # tables only: the input and identifier columns as text


@dataclass(frozen=True)
class Examples:
    """Every list has one entry for each usable example."""

    names: list[str]  # leads back to the user's file or row
    labels: list[str]
    keys: list[str]  # a hash of the content alone. It decides the split, so that additions move little.
    copies: np.ndarray  # equal numbers mark duplicates and near-duplicates
    encode: Callable[[np.ndarray], Encoded]  # given the training rows, fits what needs fitting on them alone
    given: list[SplitName | None] | None = None  # the source's own split of each example
    groups: list[str] | None = None
    classes: list[str] | None = None  # where the source has an order of its own
    identifiers: list[str] = field(default_factory=list)  # column names
    findings: list[Finding] = field(default_factory=list)
    original: Callable[[int], bytes] | None = None  # photos only: a small, undistorted JPEG of one example
