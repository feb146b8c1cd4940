"""What all charts share: their colours and axes, and their two styles, for a page and for print."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from itertools import cycle
from typing import Any, ParamSpec

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from steadfit.report.pictures import data_url

BLUE, ORANGE, GREY = "#1f5fa8", "#c86214", "#8a929c"
RUN_COLOURS = (BLUE, ORANGE, "#1c8560", "#8e4fa8", "#c03a5b", "#1790a8", "#8c7410", "#5b4636")
WHITE, AXIS, LABEL, GRID = "#ffffff", "#c5cad1", "#59626e", "#e8eaee"
DARK_RUN_COLOURS = ("#70aaf0", "#f0964b", "#52c49a", "#c58ce0", "#f27d9a", "#55cde0", "#d4bb4a", "#c2a58e")
IN_THE_DARK = {WHITE: "#14181d", AXIS: "#5d6772", LABEL: "#a0aab6", GRID: "#2c333c"}
IN_THE_DARK |= zip(RUN_COLOURS, DARK_RUN_COLOURS, strict=True)

STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser draws the text
    "svg.hashsalt": "steadfit",  # else ids are random
    "font.size": 11,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": AXIS,
    "axes.labelcolor": LABEL,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": AXIS,
    "xtick.labelcolor": LABEL,
    "ytick.labelcolor": LABEL,
    "ytick.left": False,
    "text.parse_math": False,  # a name may hold a dollar sign
}
FOR_PRINT: dict[Any, Any] = {
    "font.size": 9,
    "pdf.fonttype": 42,  # TrueType, since many journals refuse matplotlib's usual Type 3
    "axes.spines.left": True,
    "ytick.left": True,
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "xtick.labelcolor", "ytick.labelcolor"), "k"),
}
DASHES: tuple[Any, ...] = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))  # for a copy in grey
NO_DATES = {"svg": ("Date", "Creator", "Format", "Type"), "pdf": ("CreationDate", "Creator", "Producer")}

Arguments = ParamSpec("Arguments")


def run_colour(place: int) -> str:
    """Too many colours cannot be told apart, so the runs at the back share grey."""
    return RUN_COLOURS[place] if place < len(RUN_COLOURS) else GREY


def page_colour(place: int) -> str:
    return themed(run_colour(place))


def themed(css: str) -> str:
    """Gives each colour its partner for the dark theme."""
    return re.sub("|".join(IN_THE_DARK), lambda found: f"light-dark({found[0]}, {IN_THE_DARK[found[0]]})", css)


def tick_label(value: float, _: Any = None) -> str:
    return EngFormatter(sep="")(value) if abs(value) >= 10_000 else f"{round(value, 12) + 0.0:g}"


@dataclass(frozen=True)
class Chart:
    """It is drawn only when it is asked for, and then in the style that suits."""

    draw: Callable[[], Axes]

    @cached_property
    def url(self) -> str:
        """An SVG for a page, which has the title and the legend itself."""
        with _styled(STYLE):
            axes = self.draw()
            axes.set_ylabel("")
            svg = themed(_saved(axes, "svg", transparent=True).decode())
        return data_url("svg+xml", svg.replace("<svg ", '<svg style="color-scheme: light dark" ', 1).encode())

    def for_print(self) -> dict[str, bytes]:
        """Returns an SVG and a PDF by their suffix, each with a legend."""
        with _styled(STYLE | FOR_PRINT):
            axes = self.draw()
            solid = [line for line in axes.lines if line.get_linestyle() == "-"]
            dashes = dict(zip(dict.fromkeys(line.get_color() for line in solid), cycle(DASHES)))
            for line in solid:
                line.set_linestyle(dashes[line.get_color()])
            if axes.get_legend_handles_labels()[0]:
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handlelength=3, markerscale=0.7)
            return {suffix: _saved(axes, suffix, bbox_inches="tight") for suffix in NO_DATES}


def chart(draw: Callable[Arguments, Axes]) -> Callable[Arguments, Chart]:
    @wraps(draw)
    def later(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Chart:
        return Chart(partial(draw, *arguments, **keywords))

    return later


@contextmanager
def _styled(style: dict[Any, Any]) -> Iterator[None]:
    with mpl.rc_context():
        mpl.rcdefaults()  # a user's matplotlibrc must not change the report
        mpl.rcParams.update(style)
        yield


def _saved(axes: Axes, suffix: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    with warnings.catch_warnings():
        if suffix == "svg":  # its viewer draws the text, with any font that has the letters
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=suffix, metadata=dict.fromkeys(NO_DATES[suffix]), **options)
    return buffer.getvalue()


def new_axes(x_label: str, y_label: str, shares: bool = True) -> Axes:
    # Fixed margins: a layout engine would draw the figure twice.
    axes = Figure(figsize=(4.6, 3.1)).add_axes((0.135, 0.16, 0.825, 0.81), xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(share_label if shares else tick_label)
    return axes


def share_label(value: float, _: Any = None) -> str:
    return f"{round(100 * value, 3):g}%" if -1e-9 < value < 1 + 1e-9 else ""


def logarithmic(axes: Axes, formatter: Any) -> None:
    axes.set_xscale("log")
    axes.xaxis.set(major_locator=LogLocator(numticks=7), major_formatter=formatter, minor_locator=NullLocator())


def mark_probe(axes: Axes, epochs: list[float], values: list[float], **look: Any) -> None:
    """Marks the probe, with which a fine-tuned model's curve starts at epoch 0."""
    if epochs[0] == 0:
        axes.plot(0, values[0], "D", markersize=7, markerfacecolor=WHITE, clip_on=False, **look)
