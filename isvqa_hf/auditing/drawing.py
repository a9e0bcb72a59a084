"""The look that all plots share, and the marks that several use."""

import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from isvqa_hf.metrics.intervals import Estimate
from isvqa_hf.metrics.wording import shortened

WIDTH, NARROW = 6.5, 3.5  # Inches: the text of a one-column paper, and a phone.
# Okabe and Ito's colours, which colour-blind readers tell apart.
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#e69f00", "#009e73", "#a7adb5"
_PALE = ("#8ec5e8", "#f3c766", "#7fd1b9", "#e5b3d0", "#f0a97f", "#ece58a")
_REST = "#e6e8eb"
_LONGEST_LABEL = 130
_SMALL_LEGEND: Any = {
    "loc": "upper left",
    "fontsize": 7,
    "handlelength": 0.9,
    "handletextpad": 0.4,
    "columnspacing": 1,
    "labelspacing": 0.3,
    "borderpad": 0,
    "borderaxespad": 0,
}

_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # "$5" in an answer is text.
    "svg.fonttype": "none",  # The browser then finds letters that the bundled font lacks.
    "svg.hashsalt": "isvqa",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}


@contextmanager
def house_style(width: float = WIDTH) -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # A user's own settings could hand users' text to LaTeX.
        matplotlib.rcParams.update(_STYLE | {"figure.figsize": (width, width)})
        matplotlib.rcParams["ytick.labelsize"] = 8 if is_narrow() else 9
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def new_figure(height: float, columns: int = 1, **options: Any) -> tuple[Figure, Any]:
    """On a narrow page, the columns stand under one another."""
    if is_narrow():
        options.pop("width_ratios", None)
        figure = Figure((NARROW, height * columns), layout="constrained")
        return figure, figure.subplots(columns, 1, **options)
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, figure.subplots(1, columns, **options)


def is_narrow() -> bool:
    return matplotlib.rcParams["figure.figsize"][0] < WIDTH


def label(text: str, most: int) -> str:
    """Control characters would break an SVG file."""
    return shortened(text, most)


def wrapped(text: str, width: int | None = None) -> str:
    """Whole, since questions that begin alike differ only further on."""
    return textwrap.fill(shortened(text, _LONGEST_LABEL), width or (22 if is_narrow() else 44))


def rows_height(labels: Sequence[str]) -> float:
    """In inches, for a plot with a row for each."""
    lines = max((name.count("\n") + 1 for name in labels), default=1)
    return 0.65 + len(labels) * (0.1 + 0.14 * lines)


def whiskers(estimates: Sequence[Estimate]) -> list[list[float]]:
    return [
        [0 if e.low is None else e.value - e.low for e in estimates],
        [0 if e.high is None else e.high - e.value for e in estimates],
    ]


def name_rows(axes: Axes, names: Sequence[str], places: Sequence[float] | None = None) -> None:
    """The first at the top."""
    places = range(len(names)) if places is None else places
    axes.set_yticks(places, names)
    axes.set_ylim(places[-1] + 0.6, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def accuracy_bars(rows: Mapping[str, Estimate], colors: Any = BLUE) -> Figure:
    names, estimates = list(map(wrapped, rows)), list(rows.values())
    figure, axes = new_figure(rows_height(names))
    values = [estimate.value for estimate in estimates]
    bars = axes.barh(
        range(len(rows)), values, 0.68, xerr=whiskers(estimates), color=colors, error_kw={"lw": 0.9}
    )
    axes.bar_label(bars, [f"{value:.1f}" for value in values], padding=3, fontsize=8)
    name_rows(axes, names)
    axes.set(xlim=(0, 100), xlabel="accuracy (%)")
    return figure


def stacked_shares(blocks: Mapping[str, Mapping[str, Mapping[str, float]]]) -> Figure:
    """For each type its name, a bar of answers for each source, and a legend of its colours."""
    columns, width = (3, 52) if is_narrow() else (7, 105)
    figure, axes = new_figure(1)
    place, sources = 0.0, {}  # In lines of text.
    for name, bars in blocks.items():
        title = wrapped(name, width)
        axes.text(0, place, title, va="top", size=8, weight="bold")
        place += title.count("\n") + 1.5
        for source, shares in bars.items():
            widths = list(shares.values())
            axes.barh(place, 100, 0.86, color=_REST)
            starts = [sum(widths[:n]) for n in range(len(widths))]
            axes.barh(place, widths, 0.86, starts, color=_PALE, edgecolor="white", linewidth=0.5)
            sources[place], place = source, place + 1
        answers = [*next(iter(bars.values()))]
        is_whole = all(sum(shares.values()) > 99.9 for shares in bars.values())
        colors = [*_PALE[: len(answers)], *[_REST] * (not is_whole)]
        longest = 14 if is_narrow() or sum(map(len, answers)) > 70 else 40
        legend = axes.legend(
            [Patch(color=color) for color in colors],
            [label(answer, longest) for answer in [*answers, "others"][: len(colors)]],
            bbox_to_anchor=(0, place - 0.4),
            bbox_transform=axes.transData,
            ncols=columns,
            **_SMALL_LEGEND,
        )
        axes.add_artist(legend).set_in_layout(False)
        place += -(-len(colors) // columns) + 0.2
    name_rows(axes, list(sources.values()), list(sources))
    axes.tick_params(axis="y", labelsize=7, labelcolor="#555")
    axes.set(xlim=(0, 100), ylim=(place, 0), xlabel="share of answers (%)")
    figure.set_figheight(0.55 + 0.15 * place)
    return figure
