"""The copies of the reports that go to MLflow: without links, and about one dataset."""

import json
import re
from collections.abc import Callable
from html.parser import HTMLParser
from itertools import accumulate
from pathlib import Path

Cuts = Callable[[str, list[str], str | None], bool]  # given an element's tag, classes and id


def without_links(page: str) -> str:
    """MLflow previews a page alone in a sandboxed frame, which any link would blank.

    A link keeps its text. A `nav`, or an element of class `links`, goes with all that it holds.
    """
    return _without(page, lambda tag, classes, _: tag == "nav" or "links" in classes)


def of_one_dataset(path: Path, dataset: str) -> str:
    """The text of the index, the summary or `comparison.json`, less what it says of other datasets."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".json":
        return json.dumps({dataset: json.loads(text)[dataset]}, indent=2) + "\n"
    if path.suffix == ".md":
        parts = re.split("(?m)^(?=## )", text)
        return next((part for part in parts if part.replace("\\", "").startswith(f"## {dataset}\n")), "")
    return _without(text, lambda tag, classes, name: tag == "section" and "dataset" in classes and name != dataset)


def _without(page: str, cuts: Cuts) -> str:
    finder = _Finder(page, cuts)
    finder.feed(page)
    edges = [0, *finder.edges, len(page)]
    return "".join(page[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


class _Finder(HTMLParser):
    """Finds the tags of each link, and the elements that `cuts` picks."""

    def __init__(self, page: str, cuts: Cuts) -> None:
        super().__init__()
        self.page, self.cuts = page, cuts
        self.line_starts = [0, *accumulate(len(line) + 1 for line in page.split("\n"))]
        self.edges: list[int] = []  # the start and the end of each stretch to cut, in turn
        self.cutting: list[str] = []  # the element that is being cut, and those of its tag that are open inside it

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self.cutting:
            if tag in self.cutting:
                self.cutting.append(tag)
        elif self.cuts(tag, (dict(attrs).get("class") or "").split(), dict(attrs).get("id")):
            self.cutting.append(tag)
            self.edges.append(self._tag_start())
        elif tag == "a":
            self.edges += [self._tag_start(), self._tag_start() + len(self.get_starttag_text() or "")]

    def handle_endtag(self, tag: str) -> None:
        end = self.page.index(">", self._tag_start()) + 1
        if tag in self.cutting:
            self.cutting.pop()
            if not self.cutting:
                self.edges.append(end)
        elif tag == "a" and not self.cutting:
            self.edges += [self._tag_start(), end]

    def _tag_start(self) -> int:
        line, column = self.getpos()
        return self.line_starts[line - 1] + column
