"""A study's figures as Markdown, LaTeX, CSV and a plot. Names stay text in each."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from isvqa_hf.auditing import drawing
from isvqa_hf.data.tables.delimited import shield
from isvqa_hf.hub.card import as_text
from isvqa_hf.metrics.intervals import Estimate
from isvqa_hf.studies.plan import Study
from isvqa_hf.studies.results import Row
from isvqa_hf.utils.files import atomic_write

FILES = ("results.md", "results.tex", "results.csv", "results.png", "results.pdf")
_PANELS_ABREAST = 3
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


def write_results(output: Path, study: Study, rows: Sequence[Row]) -> None:
    texts = markdown(study, rows), latex(study, rows), "\ufeff" + spreadsheet(study, rows)
    for name, text in zip(FILES, texts, strict=False):
        with atomic_write(output / name) as draft:
            draft.write_text(text, encoding="utf-8", newline="")
    with drawing.house_style():
        figure = plot(study, rows)
        for name in FILES[len(texts) :]:
            with atomic_write(output / name) as draft:
                figure.savefig(draft, format=name.rpartition(".")[2], dpi=200)


def caption(study: Study) -> str:
    seeds = ", ".join(map(str, study.seeds))
    spread = "and the spread between seeds" if study.seeds[1:] else "but no spread between seeds"
    return (
        f"Means over seeds {seeds}, with 95% intervals that include the choice of test sets "
        f"{spread}. A change is the paired difference from the first row with the same test data."
    )


def _lines(study: Study, rows: Sequence[Row]) -> Iterator[list[str]]:
    compares = any(row.baseline != row.variant for row in rows)
    titles = [[m.title, "change"] if compares else [m.title] for m in study.measures]
    yield ["variant", *(title for pair in titles for title in pair), "minutes"]
    for row in rows:
        line = [row.variant]
        for measure in study.measures:
            cell, spec = row.cells[measure.title], f".{measure.decimals}f"
            line.append(format(cell.mean, spec) if cell.mean else "")
            line += [format(cell.difference, f"+{spec}") if cell.difference else ""] * compares
        yield [*line, f"{row.minutes:.1f}"]


def markdown(study: Study, rows: Sequence[Row]) -> str:
    head, *body = (f"| {' | '.join(map(as_text, line))} |" for line in _lines(study, rows))
    rule = "|---|" + "---:|" * (len(next(_lines(study, rows))) - 1)
    return "\n".join([head, rule, *body, "", caption(study), ""])


def latex(study: Study, rows: Sequence[Row]) -> str:
    def text(cell: str) -> str:
        plain = " ".join(cell.split()).translate(str.maketrans(_LATEX))
        return re.sub(r"(?<!\w)-(?=\d)", "$-$", plain)

    lines = list(_lines(study, rows))
    first, *others = (" & ".join(map(text, line)) + r" \\" for line in lines)
    return "\n".join(
        [
            f"% Needs the booktabs package. {caption(study)}",
            rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}",
            *(r"\toprule", first, r"\midrule", *others, r"\bottomrule"),
            "\\end{tabular}\n",
        ]
    )


def spreadsheet(study: Study, rows: Sequence[Row]) -> str:
    """One line for each variant and measure, with every seed's own figure."""

    def numbers(estimate: Estimate | None) -> list[float | None]:
        return [estimate.value, estimate.low, estimate.high] if estimate else [None] * 3

    writer = csv.writer(text := io.StringIO())
    figures = ["mean", "low", "high", "change", "change_low", "change_high"]
    writer.writerow(
        ["variant", "baseline", "measure", *figures, *(f"seed_{n}" for n in study.seeds)]
    )
    for row in rows:
        for title, cell in row.cells.items():
            found = [*numbers(cell.mean), *numbers(cell.difference), *cell.by_seed]
            names = map(shield, (row.variant, row.baseline, title))
            writer.writerow([*names, *("" if x is None else f"{x:.4f}" for x in found)])
    return text.getvalue()


def plot(study: Study, rows: Sequence[Row]) -> Figure:
    columns = min(len(study.measures), _PANELS_ABREAST)
    lines = -(-len(study.measures) // columns)
    figure = Figure((drawing.WIDTH, lines * (0.7 + 0.25 * len(rows))), layout="constrained")
    panels = figure.subplots(lines, columns, sharey=True, squeeze=False).flatten()
    for axes, measure in zip(panels, study.measures, strict=False):
        for place, row in enumerate(rows):
            if (cell := row.cells[measure.title]).mean:
                color = drawing.ORANGE if row.baseline == row.variant else drawing.BLUE
                ends = drawing.whiskers([cell.mean])
                axes.plot(cell.by_seed, [place] * len(cell.by_seed), "|", color=drawing.GREY)
                axes.errorbar([cell.mean.value], [place], xerr=ends, color=color, marker="o", ms=4)
        drawing.name_rows(axes, [drawing.label(row.variant, 36) for row in rows])
        axes.set_xlabel(drawing.label(measure.title, 24))
    for unused in panels[len(study.measures) :]:
        unused.remove()
    return figure
