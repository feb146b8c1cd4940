"""A stopped fit resumes from its checkpoint. That is no output of the stage, or DVC would delete it first."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from steadfit.networks.monitor import Monitor
from steadfit.networks.process_group import ProcessGroup
from steadfit.paths import replacing

TRAINING_PER_SAVE = 50  # saving waits until this many times its own duration has passed, so it costs 2% at most
MIN_SECONDS = 2.0  # between saves, so that a short fit saves only at its end
PLAIN_VALUES = "tensors, NumPy's arrays of numbers, numbers, text, lists and dicts"
# What pickle calls to make an array or a number of NumPy again. An array of objects is not among them.
NUMPY: list[Any] = [np.ndarray, np.dtype, np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]]
NUMPY += [type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]]


def read_checkpoint(file: Path | IO[bytes]) -> Any:
    """Runs no code from the file, so it raises an UnpicklingError for anything but PLAIN_VALUES."""
    with torch.serialization.safe_globals(NUMPY):
        return torch.load(file, "cpu", weights_only=True)


@dataclass
class State:
    """With the states of the model, the optimizer and the other parts, this is all that a fit needs to go on."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best: int = 0  # an index into `history`
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # empty with `keep_epoch: last`
    stopped_by: str | None = None  # `patience`, `target` or `callback`
    layer_samples: list[dict[str, Any]] = field(default_factory=list)
    first_loss: Tensor | None = None
    totals: Tensor | None = None  # loss, right answers and examples, since the last validation


class Checkpoint:
    """The latest state of one fit. Of several processes, only the first has the file."""

    def __init__(self, monitor: Monitor, parts: dict[str, Any], group: ProcessGroup) -> None:
        """Each of the `parts`, such as the model and the optimizer, has `state_dict` and `load_state_dict`."""
        self.path = None if group.rank else monitor.checkpoint
        self.key = monitor.key
        self.parts, self.group = parts, group
        self.due = time.monotonic() + MIN_SECONDS

    def restore(self, validations: list[int], samples: set[int]) -> tuple[State, str | None]:
        """Returns the state to start from, and a message for the user.

        The arguments are the steps at which the fit is to validate, and to measure its layers.
        """
        saved, message = None, None
        try:
            saved = read_checkpoint(self.path) if self.path and self.path.exists() else None
        except UnpicklingError:
            message = f"starts over, since a `state_dict` of yours held something other than {PLAIN_VALUES}"
        saved, key = self.group.gather((saved, self.key))[0]
        if saved is None:
            return State(), message
        state = State(**saved["state"]) if saved["key"] == key else None
        if not (state and _would_reach(validations, samples, state)):
            return State(), "starts over, since the settings, data or code have changed"
        state.layer_samples = [sample for sample in state.layer_samples if sample["step"] in samples]
        for name, part in self.parts.items():
            part.load_state_dict(saved[name])
        if state.step == validations[-1] or state.stopped_by:
            return state, "has finished already"
        return state, f"goes on from step {state.step:,} of {validations[-1]:,}"

    def save_if_due(self, state: State) -> None:
        if time.monotonic() >= self.due:
            self.save(state)

    def save(self, state: State) -> None:
        if self.path is None:
            return
        started = time.monotonic()
        content = {name: part.state_dict() for name, part in self.parts.items()}
        try:
            with replacing(self.path) as partial, partial.open("wb") as file:
                torch.save(content | {"key": self.key, "state": vars(state)}, file)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError(f"{self.path} could not be written. Is the disk full?") from error
        ended = time.monotonic()
        self.due = ended + max(MIN_SECONDS, TRAINING_PER_SAVE * (ended - started))


def _would_reach(validations: list[int], samples: set[int], state: State) -> bool:
    """Whether a fit from the start, validated and measured at these steps, would pass through this very state."""
    validated = [point["step"] for point in state.history]
    due = [step for step in validations if step <= state.step]
    if state.stopped_by == "callback" and state.step not in due:  # stopping adds a validation
        due.append(state.step)
    unmeasured = samples - {sample["step"] for sample in state.layer_samples}
    return state.step <= validations[-1] and validated == due and all(step > state.step for step in unmeasured)
