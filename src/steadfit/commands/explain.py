"""`steadfit explain`: why a model gives each of its answers."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from steadfit import paths
from steadfit.commands.outputs import folder_outputs, print_warnings, require_existing, say
from steadfit.data.read.new import NewBatch
from steadfit.errors import UserError
from steadfit.explain.answer import Answer, outputs_to_explain
from steadfit.explain.reasons import Reasons, reasons_for
from steadfit.inputs.batch import chunks
from steadfit.models.trained.loader import find_model
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.served import reader_for
from steadfit.report import pictures
from steadfit.report.files import Lines, write_answers
from steadfit.report.html import render
from steadfit.report.reasons import answer_text, sentence, why
from steadfit.tasks.interface import Task

REASONS, WORDS, HEAT_MAPS = "reasons.csv", "words.csv", "heat-maps"
AT_ONCE, PRINTED, ON_PAGE = 100, 10, 100  # examples that are explained together, printed beside --out, and on the page


class Explained(NamedTuple):
    name: str
    cells: dict[str, str]  # that are carried over from its row
    predicted: Any
    reasons: Reasons


def explain(
    run: str,
    path: Path,
    out: Path | None = None,
    towards: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> None:
    require_existing(path)
    predictor = Predictor(find_model(run))
    manifest, task = predictor.manifest, predictor.task
    reader = reader_for(manifest, sheet, encoding)
    source = reader.source_of(path, manifest.labelling)
    if out:
        folder_outputs(out, source, [REASONS, WORDS, paths.PAGE])  # to refuse a bad folder before the work
    elif not manifest.columns:
        raise UserError("A heat map cannot be printed. Name a folder for them with --out.")

    lines, words, cards, files = [], [], [], {}
    examples = _explained(predictor, reader.from_paths([path], []), towards)
    with_progress = tqdm(examples, unit=" examples", delay=5, leave=False, disable=None)
    for number, (name, cells, predicted, reasons) in enumerate(with_progress, 1):
        if manifest.columns and (number <= PRINTED or not out):
            say(f"{name}: {_in_words(predicted, reasons, task)}")
        if number <= ON_PAGE:
            cards.append(why(name, reasons, task, predicted))
        line = _as_columns(predicted, reasons, task)
        if out and reasons.pixels is not None and reasons.heat is not None:
            line["heat_map"] = file = f"{HEAT_MAPS}/{number:04}-{Path(name).stem[:60]}.jpg"
            files[file] = _jpeg(pictures.heated(reasons.pixels, reasons.heat))
        lines.append(({"example": name}, line, cells))
        for word in reasons.words:
            words.append({"example": name, "column": word.column, "word": word.word, "push": word.push})
    if not lines:
        raise UserError(f"There is nothing that {run} can read in {path}.")
    if not out:
        return

    known, answers, carried = (pd.DataFrame([*part]) for part in zip(*lines, strict=True))
    tables: dict[str, Lines] = {REASONS: (dict(known), dict(answers), carried)}
    if words:
        tables[WORDS] = (dict(pd.DataFrame(words)), {}, pd.DataFrame())
    about = {"run": predictor.folder.absolute().name, "source": path.as_posix(), "count": len(lines)}
    page = render("explain.html", cards=cards, files=[*tables], **about)
    files[paths.PAGE] = page.encode(errors="backslashreplace")
    with folder_outputs(out, source, [*tables, *files], [WORDS, f"{HEAT_MAPS}/*.jpg"]).writing() as partials:
        for name, partial in zip([*tables, *files], partials, strict=True):
            if name in tables:
                write_answers(partial, [tables[name]])
            else:
                partial.write_bytes(files[name])
    say(f"\nExplained {len(lines):,} of the answers: {out / paths.PAGE}")


def _explained(predictor: Predictor, batches: Iterator[NewBatch], towards: str | None) -> Iterator[Explained]:
    for batch in batches:
        print_warnings(batch.warnings)
        read = [place for place in range(len(batch.names)) if place not in batch.unread]
        for part in chunks(len(read), 1, AT_ONCE):
            x = batch.x[part]
            found = reasons_for(Answer(predictor.folds), x, outputs_to_explain(predictor, x, towards))
            for place, predicted, reasons in zip(read[part], predictor.answers(x)["predicted"], found, strict=True):
                cells = {name: column[place] for name, column in batch.cells.items()}
                yield Explained(batch.names[place], cells, predicted, reasons)


def _in_words(predicted: Any, reasons: Reasons, task: Task) -> str:
    text = f"{answer_text(reasons, task)}. {sentence(reasons, task)}"
    if task.gives_probabilities and predicted != task.classes[reasons.output]:
        return f"{predicted or 'no label'}. Towards {text}"
    return text


def _as_columns(predicted: Any, reasons: Reasons, task: Task) -> dict[str, Any]:
    line = {"predicted": predicted}
    if task.gives_probabilities:
        line |= {"explained": task.classes[reasons.output], "probability": reasons.value}
    if reasons.threshold is not None:
        line["threshold"] = reasons.threshold
    if reasons.pushes:
        line |= {"reasons": sentence(reasons, task), "typical": reasons.typical}
        line |= {f"push_{column}": push for column, push in reasons.pushes.items()}
    return line


def _jpeg(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "jpeg", quality=85)
    return file.getvalue()
