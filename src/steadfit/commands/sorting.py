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
FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')  # some system refuses these, or hides the folder
# Windows refuses these as names.
DEVICES = ("con", "prn", "aux", "nul", *(f"{port}{number}" for port in ("com", "lpt") for number in range(10)))


class Sorting:
    """Make it as the command starts, so that a bad folder is refused before any image is read."""

    def __init__(self, folder: Path, inputs: list[Path], manifest: Manifest, min_confidence: float | None) -> None:
        self.folder, self.inputs, self.task = folder, inputs, task_of(manifest)
        if manifest.inputs[0].kind != "image":
            raise UserError("--sort copies images, and this model reads tables or texts. Use --out.")
        if not self.task.gives_probabilities:
            raise UserError("--sort needs classes or labels to name the folders, and this model predicts a number.")
        if tables := [path for path in inputs if path.is_file() and is_table(path)]:
            raise UserError(f"--sort copies image files, and {tables[0]} is a table. Give a folder of images.")
        if folder.exists() and not folder.is_dir():
            raise UserError(f"--sort needs a folder, and {folder} is a file. Choose another name.")
        self.names = folder_names(manifest.classes)
        self.sure = SURE if min_confidence is None else min_confidence
        self._check_apart([*inputs, *sources()])

    def copy(self, parts: list[Lines]) -> str:
        """Copies the images and returns a report. One that is in any folder already is skipped, to keep corrections."""
        wanted = {Path(name): folders for lines in parts for name, folders in self._folders_of(lines)}
        self._check_apart([*{file.parent for file in wanted.keys() - self.inputs}])  # an input may link to them
        sizes = {file.stat().st_size for file in wanted}
        candidates = [file for file in self.folder.glob("*/*") if file.is_file() and file.stat().st_size in sizes]
        present = {files_hash([file]) for file in candidates}
        new = [file for file in wanted if not present or files_hash([file]) not in present]
        for file in new:
            for name in wanted[file]:
                _copy_into(self.folder / name, file)
        keep_out_of_projects(self.folder)

        copied = Counter(name for file in new for name in wanted[file])
        why = {UNSURE: f", with a confidence below {self.sure:g}", UNFAMILIAR: ", as far from the training examples"}
        report = [f"Copied {len(new):,} of {len(wanted):,} images to {self.folder}"]
        report += [f"  {name}: {number:,}{why.get(name, '')}" for name, number in sorted(copied.items())]
        if skipped := len(wanted) - len(new):
            report.append(f"Not copied, as they are in one of its folders already: {skipped:,}")
        return "\n".join(report)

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
        """Refuses to copy into these places or around them, also through a folder that is a link."""
        folders = (self.folder / name for name in (*self.names.values(), UNSURE, UNFAMILIAR, NO_LABEL))
        targets = [paths.behind_link(folder) for folder in (self.folder, *filter(Path.is_symlink, folders))]
        for place in places:
            real = place.resolve()
            if any(target.is_relative_to(real) or real.is_relative_to(target) for target in targets):
                raise UserError(
                    f"--sort {self.folder} would put copies among your data in {place}. "
                    "Choose a folder that neither lies in it nor holds it."
                )


def folder_names(classes: list[str]) -> dict[str, str]:
    """Returns a folder's name for each class. No two are the same, even where the file system ignores case."""
    plain = {name: _shortened(FORBIDDEN.sub("_", name)) or "_" for name in classes}
    taken, names = {UNSURE, UNFAMILIAR, NO_LABEL, *DEVICES}, {}
    for name in sorted(classes, key=lambda name: plain[name] != name):  # one that needs no change keeps its name
        names[name] = next(option for option in _numbered(plain[name]) if _folded(option) not in taken)
        taken.add(_folded(names[name]))
    return {name: names[name] for name in classes}


def _copy_into(folder: Path, file: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for target in (folder / (stem + file.suffix) for stem in _numbered(file.stem)):
        try:
            target.touch(exist_ok=False)  # this claims the name, and follows no link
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
