"""The peers' command line and data. They read steadfit's processed arrays, so that all see the same splits."""

import json
import sys
from pathlib import Path

import numpy as np

NETWORK, FOLDER, EPOCHS, THREADS = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
BATCH_SIZE = {"dense": 100, "cnn": 128}[NETWORK]
VAL_BATCH_SIZE = 256
WARM_UP_BATCHES = 3  # trained before the clock starts, so that compiling is not counted against a peer


def load(split):
    """uint8 (n, height, width, channels), and labels."""
    rows = np.load(FOLDER / "folds.npy")[0] == ("train", "val").index(split)
    return np.load(FOLDER / "x.npy", mmap_mode="r")[rows], np.load(FOLDER / "y.npy")[rows]


def report(seconds, accuracy):
    print("RESULT", json.dumps({"fit": seconds, "val_accuracy": accuracy}))
