"""`steadfit explain`: why a model gives each of its answers."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from steadfit import paths
from steadfit.commands.outputs import folder_outputs
from steadfit.commands.predict import print_warnings, say
from steadfit.data.read.new import NewBatch
from steadfit.errors import UserError
from steadfit.explain.answer import outputs_to_explain
from steadfit.explain.reasons import Reasons, answer_of, reasons_for
from steadfit.inputs.batch import chunks
from steadfit.models.trained.loader import find_bundle
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.served import reader_for
from steadfit.report import pictures
from steadfit.report.files import Lines, write_answers
from steadfit.report.html import render
from steadfit.report.reasons import answer_text, sentence, why

REASONS, WORDS, HEAT_MAPS = "reasons.csv", "words.csv", "heat-maps"
AT_ONCE, PRINTED, ON_PAGE = 100, 10, 100


def explain(
    run: str,
    path: Path,
    out: Path | None = None,
    towards: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> None:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    predictor = Predictor(find_bundle(run))
    manifest, reader = predictor.manifest, reader_for(predictor.manifest, sheet, encoding)
    source, classes = reader.source_of(path, manifest.labelling), manifest.classes
    task = predictor.task
    if out:
        folder_outputs(out, source, [REASONS, WORDS, paths.PAGE])  # to refuse before the work
    elif not manifest.columns:
        raise UserError("A heat map cannot be printed. Name a folder for them with --out.")
    lines, words, cards, files = [], [], [], {}
    each = _explained(predictor, reader.from_paths([path], []), towards)
    for number, (name, carried, predicted, own) in enumerate(
        tqdm(each, unit=" examples", delay=5, leave=False, disable=None), 1
    ):
        if manifest.columns and (number <= PRINTED or not out):
            given = (
                ""
                if not task.gives_probabilities or predicted == classes[own.output]
                else f"{predicted or 'no label'}. Towards "
            )
            say(f"{name}: {given}{answer_text(own, task)}. {sentence(own, task)}")
        if number <= ON_PAGE:
            cards.append(why(name, own, task, predicted))
        line = {"predicted": predicted} | (
            {"explained": classes[own.output], "probability": own.value} if task.gives_probabilities else {}
        )
        if own.pushes:
            line |= {"reasons": sentence(own, task), "typical": own.typical}
            line |= {f"push_{column}": push for column, push in own.pushes.items()}
        if out and own.pixels is not None and own.heat is not None:
            line["heat_map"] = file = f"{HEAT_MAPS}/{number:04}-{Path(name).stem[:60]}.jpg"
            files[file] = _jpeg(pictures.heated(own.pixels, own.heat))
        lines.append(({"example": name}, line, carried))
        words += [{"example": name, "column": word.column, "word": word.word, "push": word.push} for word in own.words]
    if not lines:
        raise UserError(f"There is nothing that {run} can read in {path}.")
    if out:
        known, answers, cells = (pd.DataFrame([*part]) for part in zip(*lines, strict=True))
        tables: dict[str, Lines] = {REASONS: (dict(known), dict(answers), cells)}
        tables |= {WORDS: (dict(pd.DataFrame(words)), {}, pd.DataFrame())} if words else {}
        about = {"run": predictor.folder.absolute().name, "source": path.as_posix(), "count": len(lines)}
        files[paths.PAGE] = render("explain.html", cards=cards, files=[*tables], **about).encode(
            errors="backslashreplace"
        )
        with folder_outputs(out, source, [*tables, *files], [WORDS, f"{HEAT_MAPS}/*.jpg"]).writing() as partials:
            for name, partial in zip([*tables, *files], partials, strict=True):
                write_answers(partial, [tables[name]]) if name in tables else partial.write_bytes(files[name])
        say(f"\nExplained {len(lines):,} of the answers: {out / paths.PAGE}")


def _explained(
    predictor: Predictor, batches: Iterator[NewBatch], towards: str | None
) -> Iterator[tuple[str, dict[str, str], Any, Reasons]]:
    """Each readable example's name, the cells that travel with it, its answer and the reasons."""
    for batch in batches:
        print_warnings(batch)
        read = [place for place in range(len(batch.names)) if place not in batch.unread]
        for part in chunks(len(read), 1, AT_ONCE):
            found = reasons_for(answer_of(predictor), x := batch.x[part], outputs_to_explain(predictor, x, towards))
            for place, predicted, own in zip(read[part], predictor.answers(x)["predicted"], found, strict=True):
                yield batch.names[place], {name: cells[place] for name, cells in batch.cells.items()}, predicted, own


def _jpeg(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "jpeg", quality=85)
    return file.getvalue()
