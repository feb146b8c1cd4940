"""Takes the links out of a page. MLflow previews it alone in a sandboxed frame, which any link would blank."""

from html.parser import HTMLParser
from itertools import accumulate


def without_links(page: str) -> str:
    """A link keeps its text. A `nav`, or an element of class `links`, goes with all that it holds."""
    finder = _LinkFinder(page)
    finder.feed(page)
    edges = [0, *finder.edges, len(page)]
    return "".join(page[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


class _LinkFinder(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.page = page
        self.line_starts = [0, *accumulate(len(line) + 1 for line in page.split("\n"))]
        self.edges: list[int] = []  # the start and the end of each stretch to cut, in turn
        self.cutting: list[str] = []  # the element that is being cut, and those of its tag that are open inside it

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self.cutting:
            if tag in self.cutting:
                self.cutting.append(tag)
        elif tag == "nav" or "links" in (dict(attrs).get("class") or "").split():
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
