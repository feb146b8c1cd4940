"""`predict --sort`: copies each image into a folder named after its answer. No file is ever changed or replaced."""

import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import compress, count
from pathlib import Path

from steadfit import paths
from steadfit.commands.outputs import keep_out_of_projects, sources
from steadfit.data.read.formats import is_table
from steadfit.errors import UserError
from steadfit.files import files_hash
from steadfit.models.trained.manifest import Manifest
from steadfit.report.files import Lines
from steadfit.tasks.registry import task_of

UNSURE, UNFAMILIAR, NO_LABEL = "unsure", "unfamiliar", "no label"
SURE = 0.8  # the least confidence, without --min-confidence
LONGEST = 200  # bytes of a name, before any number. File systems take 255.
FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')  # on some system, or it would hide the folder
DEVICES = ("con", "prn", "aux", "nul", *(f"{port}{number}" for port in ("com", "lpt") for number in range(10)))


class Sorting:
    """Make it as the command starts, so that it refuses before any image is read."""

    def __init__(self, folder: Path, inputs: list[Path], manifest: Manifest, min_confidence: float | None) -> None:
        if manifest.inputs[0].kind != "image":
            raise UserError("--sort copies images, and this model reads tables or texts. Use --out.")
        if not task_of(manifest).gives_probabilities:
            raise UserError("--sort needs classes or labels to name the folders, and this model predicts a number.")
        if tables := [path for path in inputs if path.is_file() and is_table(path)]:
            raise UserError(f"--sort copies image files, and {tables[0]} is a table. Give a folder of images.")
        if folder.exists() and not folder.is_dir():
            raise UserError(f"--sort needs a folder, and {folder} is a file. Choose another name.")
        self.folder, self.inputs, self.task = folder, inputs, task_of(manifest)
        self.names, self.sure = folder_names(manifest.classes), SURE if min_confidence is None else min_confidence
        self._check_apart([*inputs, *sources()])

    def copy(self, parts: list[Lines]) -> str:
        """Gives a report. An image that is in any of the folders already stays there, so a correction is kept."""
        wanted = {Path(name): own for lines in parts for name, own in self._folders_of(lines)}
        self._check_apart([*{file.parent for file in wanted.keys() - self.inputs}])  # an input may link to them
        sizes, copied, passed = {file.stat().st_size for file in wanted}, Counter[str](), 0
        present = {
            files_hash([own]) for own in self.folder.glob("*/*") if own.is_file() and own.stat().st_size in sizes
        }
        for file, folders in wanted.items():
            if present and files_hash([file]) in present:
                passed += 1
                continue
            for name in folders:
                _copy_into(self.folder / name, file)
            copied.update(folders)
        keep_out_of_projects(self.folder)
        why = {UNSURE: f", with a confidence below {self.sure:g}", UNFAMILIAR: ", as far from the training examples"}
        report = [f"Copied {len(wanted) - passed:,} of {len(wanted):,} images to {self.folder}"]
        report += [f"  {name}: {number:,}{why.get(name, '')}" for name, number in sorted(copied.items())]
        return "\n".join(report + [f"Not copied, as they are in one of its folders already: {passed:,}"] * bool(passed))

    def _folders_of(self, lines: Lines) -> Iterator[tuple[str, list[str]]]:
        known, answer, _ = lines
        for row, (name, predicted) in enumerate(zip(known["example"], answer["predicted"], strict=True)):
            if answer["unfamiliar"][row]:
                yield name, [UNFAMILIAR]
            elif self.task.is_single_label:
                yield name, [self.names[predicted] if answer["confidence"][row] >= self.sure else UNSURE]
            else:
                labels = self.task.typed(answer["predicted"][[row]])[0]
                yield name, [*compress(self.names.values(), labels)] or [NO_LABEL]

    def _check_apart(self, places: list[Path]) -> None:
        """Any of its folders may be a link to another place."""
        folders = (self.folder / name for name in (*self.names.values(), UNSURE, UNFAMILIAR, NO_LABEL))
        targets = [paths.behind_link(own) for own in (self.folder, *filter(Path.is_symlink, folders))]
        for place in places:
            real = place.resolve()
            if any(own.is_relative_to(real) or real.is_relative_to(own) for own in targets):
                raise UserError(
                    f"--sort {self.folder} would put copies among your data in {place}. "
                    "Choose a folder that neither lies in it nor holds it."
                )


def folder_names(classes: list[str]) -> dict[str, str]:
    """A folder of its own for each class, even where the file system ignores case."""
    plain = {name: _shortened(FORBIDDEN.sub("_", name)) or "_" for name in classes}
    taken, names = {UNSURE, UNFAMILIAR, NO_LABEL, *DEVICES}, {}
    for name in sorted(classes, key=lambda name: plain[name] != name):  # one that needs no change keeps its name
        names[name] = next(own for own in _numbered(plain[name]) if _folded(own) not in taken)
        taken.add(_folded(names[name]))
    return {name: names[name] for name in classes}


def _copy_into(folder: Path, file: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for target in (folder / (stem + file.suffix) for stem in _numbered(file.stem)):
        try:
            target.touch(exist_ok=False)  # which claims the name, and follows no link
        except FileExistsError:
            continue
        try:
            shutil.copy2(file, target)
        except BaseException:
            target.unlink()
            raise
        return


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{_shortened(name)} ({number})" for number in count(2))


def _shortened(name: str) -> str:
    return name.encode(errors="replace")[:LONGEST].decode(errors="ignore")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
