"""The look that all plots share, and the marks that several use."""

import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from isvqa_hf.metrics.intervals import Estimate

WIDTH, NARROW = 6.5, 3.5  # Inches: the text of a one-column paper, and a phone.
# Okabe and Ito's colours, which colour-blind readers tell apart.
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#e69f00", "#009e73", "#a7adb5"
_PALE = ("#8ec5e8", "#f3c766", "#7fd1b9", "#e5b3d0", "#f0a97f", "#ece58a")
_REST = "#e6e8eb"
_CHARACTERS_PER_INCH = 16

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
    shown = "".join(c if c.isprintable() else " " for c in text[: most + 1])
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"


def type_label(name: str, after: str = "") -> str:
    """Types often differ only in their last word, so a narrow page gives each two lines."""
    if not is_narrow():
        return label(name, 28) + after
    return textwrap.fill(label(name, 40), 18, max_lines=2, placeholder="…") + after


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


def accuracy_bars(axes: Axes, rows: Mapping[str, Estimate], colors: Any = BLUE) -> None:
    estimates = list(rows.values())
    values = [estimate.value for estimate in estimates]
    bars = axes.barh(
        range(len(rows)), values, 0.68, xerr=whiskers(estimates), color=colors, error_kw={"lw": 0.9}
    )
    axes.bar_label(bars, [f"{value:.1f}" for value in values], padding=3, fontsize=8)
    name_rows(axes, [label(name, 24 if is_narrow() else 36) for name in rows])
    axes.set(xlim=(0, 100), xlabel="accuracy (%)")


def stacked_shares(axes: Axes, place: float, shares: Mapping[str, float], inches: float) -> None:
    """One bar of answers, coloured by their order and named where the name fits."""
    axes.barh(place, 100, 0.86, color=_REST)
    left, unnamed = 0.0, False
    for (answer, share), color in zip(shares.items(), _PALE, strict=False):
        axes.barh(place, share, 0.86, left, color=color, edgecolor="white", linewidth=0.5)
        room = int(share / 100 * inches * _CHARACTERS_PER_INCH)
        if room >= min(len(answer), 5):
            axes.text(
                left + share / 2,
                place,
                label(answer, room),
                ha="center",
                va="center_baseline",
                size=7,
            )
        else:
            unnamed |= share > 0
        left += share
    room = int((100 - left) / 100 * inches * _CHARACTERS_PER_INCH) - 2
    if unnamed and room > 15:  # A long tail leaves thin parts, and room to list them in order.
        names = ", ".join(answer for answer, share in shares.items() if share)
        axes.text(
            left + 1, place, label(f"← {names}", room), va="center_baseline", size=7, color="#444"
        )
    axes.set_xlim(0, 100)
