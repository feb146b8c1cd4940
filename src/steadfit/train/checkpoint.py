"""Checkpoints. They are not outputs of the stage, since DVC deletes those before a rerun."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from steadfit.paths import replacing
from steadfit.train.learner import Learner
from steadfit.train.plan import Plan, State

TRAINING_PER_SAVE = 50  # saving waits until this many times its own duration has passed, so it costs 2% at most
MIN_SECONDS = 2.0


@dataclass
class Checkpoint:
    """The latest state of one fit, or of a stack of them."""

    path: Path
    key: str  # a hash of the settings, data and code that led here
    due: float = math.inf

    def restore(self, learner: Learner) -> str | None:
        """Go on from the saved state if this fit would have reached it. Returns a line for the user."""
        self.due = time.monotonic() + MIN_SECONDS
        plan = learner.plan
        is_here = plan.group.rank == 0 and self.path.exists()
        saved = torch.load(self.path, map_location="cpu", weights_only=True) if is_here else None
        saved, key = plan.group.gather((saved, self.key))[0]  # only the first process has the file
        if saved is None:
            return None
        states = [State(**state) for state in saved["states"]] if saved["key"] == key else []
        if not (states and all(_would_reach(plan, state) for state in states)):
            return "starts over, since the settings, data or code have changed"
        learner.classifiers.load_state_dict(saved["weights"])
        learner.optimizer.load_state_dict(saved["optimizer"])
        for trainee, state in zip(learner.trainees, states, strict=True):
            trainee.state = state
        if (step := learner.leader.state.step) == plan.steps or learner.has_stopped:
            return "has finished already"
        return f"goes on from step {step:,} of {plan.steps:,}"

    def save_if_due(self, learner: Learner) -> None:
        if time.monotonic() >= self.due:
            self.save(learner)

    def save(self, learner: Learner) -> None:
        if learner.plan.group.rank:
            return
        started = time.monotonic()
        content = {
            "key": self.key,
            "states": [vars(trainee.state) for trainee in learner.trainees],
            "weights": learner.classifiers.state_dict(),
            "optimizer": learner.optimizer.state_dict(),
        }
        try:
            with replacing(self.path) as partial, partial.open("wb") as file:
                torch.save(content, file)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError(f"{self.path} could not be written. Is the disk full?") from error
        ended = time.monotonic()
        self.due = ended + max(MIN_SECONDS, TRAINING_PER_SAVE * (ended - started))


def _would_reach(plan: Plan, state: State) -> bool:
    validated = [point["step"] for point in state.history]
    return state.step <= plan.steps and validated == [step for step in plan.validations if step <= state.step]
