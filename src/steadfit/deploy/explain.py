"""`steadfit explain`: why a model gives each of its answers."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from steadfit import paths
from steadfit.bundle.loader import find_bundle
from steadfit.bundle.predictor import Predictor
from steadfit.bundle.served import reader_for
from steadfit.deploy.outputs import Outputs, check_replaceable
from steadfit.deploy.predict import print_warnings, say
from steadfit.errors import UserError
from steadfit.explain.reasons import answer_of, outputs_to_explain, reasons_for
from steadfit.inputs.batch import chunks
from steadfit.report import pictures
from steadfit.report.files import Lines, write_answers
from steadfit.report.html import render
from steadfit.report.reasons import Why, answer_text, sentence, why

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
    if out:
        folder_outputs(out, reader.source_of(path, manifest.labelling), [REASONS, WORDS, paths.PAGE])
    elif not manifest.columns:
        raise UserError("A heat map cannot be printed. Name a folder for them with --out.")
    lines: list[Lines] = []
    cards: list[Why] = []
    words, maps, count = [], {}, 0
    for batch in reader.from_paths([path], []):
        print_warnings(batch)
        read = np.setdiff1d(range(len(batch.names)), [*batch.unread]).astype(int)
        for part in tqdm(
            [*chunks(len(read), 1, AT_ONCE)], "Explaining", leave=False, disable=not out or len(read) < 3 * AT_ONCE
        ):
            x, names = batch.x[part], np.array(batch.names, object)[read[part]]
            found = reasons_for(answer_of(predictor), x, outputs_to_explain(predictor, x, towards))
            answers, files = predictor.answers(x), []
            for name, own in zip(names, found, strict=True):
                if ((count := count + 1) <= PRINTED or not out) and manifest.columns:
                    say(f"{name}: {answer_text(own, manifest.classes)}. {sentence(own, manifest.classes)}")
                cards += [why(name, own, manifest.classes)] if count <= ON_PAGE else []
                words += [(name, word.column, word.word, word.push) for word in own.words]
                if out and own.pixels is not None and own.heat is not None:
                    files.append(f"{HEAT_MAPS}/{count:04}-{Path(name).stem[:60]}.jpg")
                    maps[files[-1]] = _jpeg(pictures.heated(own.pixels, own.heat))
            columns = {"predicted": answers["predicted"]}
            if manifest.classes:
                columns["explained"] = np.array([manifest.classes[own.output] for own in found], object)
                columns["probability"] = np.array([own.value for own in found])
            if manifest.columns:
                columns["reasons"] = np.array([sentence(own, manifest.classes) for own in found], object)
                columns["typical"] = np.array([own.typical for own in found])
                columns |= {f"push_{name}": np.array([own.pushes[name] for own in found]) for name in found[0].pushes}
            carried = pd.DataFrame(batch.cells).iloc[read[part]] if batch.cells else pd.DataFrame()
            lines.append(
                ({"example": names}, columns | ({"heat_map": np.array(files, object)} if files else {}), carried)
            )
    if not count:
        raise UserError(f"There is nothing that {run} can read in {path}.")
    if out:
        page = render(
            "explain.html",
            run=predictor.folder.absolute().name,
            source=path.as_posix(),
            cards=cards,
            count=count,
            files=[REASONS, *[WORDS] * bool(words)],
        )
        _write(
            out,
            path,
            lines,
            pd.DataFrame(words, columns=["example", "column", "word", "push"]),
            maps | {paths.PAGE: page.encode(errors="backslashreplace")},
        )
        say(f"\nExplained {count:,} of the answers: {out / paths.PAGE}")


def folder_outputs(out: Path, source: Path, names: list[str]) -> Outputs:
    if out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"--out would write into {source}, which holds your data. Choose a folder outside it.")
    if out.exists() and not out.is_dir():
        raise UserError(f"--out takes a folder, and {out} is a file. Choose another name.")
    outputs = Outputs(*(out / name for name in names))
    for file in outputs.files:
        check_replaceable(file, [source])
    return outputs


def _write(out: Path, source: Path, lines: list[Lines], words: pd.DataFrame, files: dict[str, bytes]) -> None:
    tables: dict[str, list[Any]] = {REASONS: lines} | (
        {WORDS: [(dict(words), {}, pd.DataFrame())]} if len(words) else {}
    )
    with folder_outputs(out, source, [*tables, *files]).writing() as partials:
        for name, partial in zip([*tables, *files], partials, strict=True):
            write_answers(partial, tables[name]) if name in tables else partial.write_bytes(files[name])


def _jpeg(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "jpeg", quality=85)
    return file.getvalue()
