"""`build/grids/<run>.safetensors`: what every cell of a grid answered for the held-out examples, and how it learnt."""

from typing import Literal, NamedTuple

import numpy as np
from safetensors.numpy import load_file, save

from steadfit import paths
from steadfit.errors import UserError
from steadfit.files import files_hash
from steadfit.inputs.batch import Arrays, under
from steadfit.schema.base import Frozen
from steadfit.schema.grid import Grid
from steadfit.schema.model import Point

DESCRIPTIONS = "descriptions"  # the name of the array that holds them as JSON


class CellTraining(Frozen):
    parameters: int  # of the first fold's model
    curves: dict[int, list[Point]]  # by seed, as means over the folds. A model with no epochs has none.


class CellAnswers(NamedTuple):
    training: CellTraining
    # `predicted/val` and `predicted/test`, each (seeds, examples). `outputs/...` too, if the run's measure reads them.
    arrays: Arrays

    def of_split(self, split: str) -> tuple[np.ndarray, np.ndarray | None]:
        return self.arrays[f"predicted/{split}"], self.arrays.get(f"outputs/{split}")


class _Descriptions(Frozen):
    format: Literal[1] = 1
    cells: list[CellTraining | None]


def save_cells(run: str, cells: list[CellAnswers | None]) -> str:
    """A cell that diverged is None. A run with no grid has no cells, but DVC expects the file. Returns its hash."""
    described = _Descriptions(cells=[cell.training if cell else None for cell in cells]).model_dump_json().encode()
    arrays = {DESCRIPTIONS: np.frombuffer(described, np.uint8)}
    for number, cell in enumerate(cells):
        if cell:
            arrays |= {f"{number}/{name}": array for name, array in cell.arrays.items()}
    with paths.replacing(paths.cells(run)) as partial:
        partial.write_bytes(save(arrays))
    return files_hash([paths.cells(run)])


def read_cells(run: str, grid: Grid) -> list[CellAnswers | None]:
    path = paths.cells(run)
    if not path.exists() or files_hash([path]) != grid.cells_hash:
        raise UserError(f"{path.as_posix()} is missing, or of another grid. Run `dvc repro` or `dvc checkout`.")
    arrays = load_file(path)
    return [
        CellAnswers(training, under(f"{number}/", arrays)) if training else None
        for number, training in enumerate(_Descriptions.model_validate_json(arrays[DESCRIPTIONS].tobytes()).cells)
    ]
