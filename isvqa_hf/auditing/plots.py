"""The plots of a report and of a comparison. Call them within `house_style`."""

from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from isvqa_hf.auditing import drawing
from isvqa_hf.auditing.comparison import Comparison, Paired
from isvqa_hf.auditing.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    is_narrow,
    label,
    new_figure,
    wrapped,
)
from isvqa_hf.auditing.evidence import TYPES_SHOWN, Shares
from isvqa_hf.auditing.findings import Findings, TypeFindings
from isvqa_hf.auditing.verdict import BASELINE_NAMES
from isvqa_hf.metrics.intervals import Estimate
from isvqa_hf.metrics.questions import QuestionFigures


def report_plots(findings: Findings) -> dict[str, Figure]:
    types = dict(islice(findings.per_type.items(), TYPES_SHOWN))
    history = {"eval_accuracy": "validation accuracy (%)"}
    history |= {"eval_lp_score": "validation LP score"} if findings.shows_lp else {}
    parts: dict[str, tuple[Any, Any]] = {
        "baselines": (_baselines, findings),
        "amounts": (partial(_amounts, findings.per_question), findings.amounts),
        "counts": (_counts, findings.per_count),
        "views": (_views, findings.views),
        "confidence": (_confidence, findings.confidence),
        "history": (partial(_history, history), findings.history),
    }
    if findings.shows_types:
        truths = {
            name: {"true": row.answer_shares} for name, row in types.items() if row.answer_shares
        }
        accuracies = {
            f"{name} ({row.accuracy.count:,})": row.accuracy for name, row in types.items()
        }
        parts |= {
            "types": (drawing.accuracy_bars, accuracies),
            "truths": (drawing.stacked_shares, truths),
            "rare": (_rare, types),
            "mistakes": (drawing.stacked_shares, findings.priors_beside_mistakes),
            "answers": (_answers, findings.commonest_answers),
        }
    return {name: draw(figures) for name, (draw, figures) in parts.items() if figures}


def comparison_plots(comparison: Comparison) -> dict[str, Figure]:
    rows = {name: row.accuracy for name, row in comparison.shown.items() if row.accuracy}
    plots = {}
    if rows:
        overall = (
            {"all questions": comparison.accuracy} if rows.keys() == comparison.shown.keys() else {}
        )
        plots["differences"] = _differences(overall | rows, "accuracy")
    if comparison.shows_lp and comparison.lp_score:
        types = islice(comparison.per_type.items(), TYPES_SHOWN)
        rows = {name: row["lp_score"] for name, row in types if row["lp_score"]}
        plots["lp"] = _differences({"all questions": comparison.lp_score} | rows, "LP score")
    if comparison.priors_beside_mistakes:
        plots["mistakes"] = drawing.stacked_shares(comparison.priors_beside_mistakes)
    return plots


def _baselines(findings: Findings) -> Figure:
    estimates = findings.closeness or {"model": findings.accuracy} | findings.baselines
    rows = {BASELINE_NAMES.get(name, "the model"): own for name, own in estimates.items()}
    return drawing.accuracy_bars(rows, [BLUE] + [GREY] * len(findings.baselines))


def _amounts(
    questions: Mapping[str, QuestionFigures], amounts: Mapping[str, list[list[float]]]
) -> Figure:
    columns = 1 if is_narrow() else 2
    lines = -(-len(amounts) // columns)
    figure = Figure(
        (drawing.NARROW if is_narrow() else drawing.WIDTH, 3.3 * lines), layout="constrained"
    )
    for number, (name, points) in enumerate(amounts.items(), start=1):
        axes = figure.add_subplot(lines, min(columns, len(amounts)), number, box_aspect=1)
        amount = questions[name].amount
        assert amount
        axes.axline((amount.constant,) * 2, slope=1, color="#444", lw=0.8, label="right")
        axes.axhline(amount.constant, color=ORANGE, ls="--", lw=1, label="best constant")
        if ranges := [(true, *ends) for true, _, *ends in points if ends]:
            axes.vlines(*zip(*ranges, strict=True), color=BLUE, alpha=0.2, lw=0.8, label="interval")
        # Counts fall on the same spots, so a dot's size says how many it holds.
        spots, counts = np.unique([point[:2] for point in points], axis=0, return_counts=True)
        sizes = 10 + 130 * (counts - 1) / max(counts.max() - 1, 12)
        axes.scatter(spots[:, 0], spots[:, 1], sizes, BLUE, alpha=0.7, linewidths=0, zorder=3)
        ends = min(*axes.get_xlim(), *axes.get_ylim()), max(*axes.get_xlim(), *axes.get_ylim())
        unit = f" ({label(amount.unit, 24)})" if amount.unit else ""
        axes.set(xlim=ends, ylim=ends, xlabel=f"true{unit}", ylabel=f"predicted{unit}")
        axes.set_title(wrapped(name, 40))
        axes.locator_params(integer=not amount.is_measured)
        axes.legend(loc="upper left", fontsize=7)
    return figure


def _rare(types: Mapping[str, TypeFindings]) -> Figure:
    names = list(map(wrapped, types))
    figure, axes = new_figure(0.2 + drawing.rows_height(names))
    for name, color, marker, shift in (("frequent", BLUE, "o", -0.13), ("rare", ORANGE, "s", 0.13)):
        rows = [getattr(row, f"{name}_answers") for row in types.values()]
        _dots(axes, rows, shift, color=color, marker=marker, label=f"{name} answers")
    drawing.name_rows(axes, names)
    axes.set(xlim=(-1, 101), xlabel="accuracy (%)")
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _dots(axes: Any, rows: list[Estimate | None], shift: float = 0, **style: Any) -> None:
    known = {place + shift: row for place, row in enumerate(rows) if row}
    values, whiskers = [row.value for row in known.values()], drawing.whiskers(list(known.values()))
    axes.errorbar(values, list(known), xerr=whiskers, ls="", ms=4, lw=0.9, **style)
    axes.grid(axis="y", color="#eceef0")


def _counts(counts: Mapping[str, Estimate]) -> Figure:
    if is_narrow():
        return drawing.accuracy_bars(
            {f"count {n} ({row.count:,})": row for n, row in counts.items()}
        )
    figure, axes = new_figure(2.3)
    rows = list(counts.values())
    values, whiskers = [row.value for row in rows], drawing.whiskers(rows)
    axes.bar(range(len(rows)), values, 0.7, yerr=whiskers, color=BLUE, error_kw={"lw": 0.9})
    names = [f"{count}\n({row.count:,})" for count, row in counts.items()]
    axes.set_xticks(range(len(rows)), names, size=8 if len(rows) < 12 else 5.5)
    axes.set(ylim=(0, 100), ylabel="accuracy (%)", xlabel="true count (questions)")
    return figure


def _answers(sources: Mapping[str, Shares]) -> Figure:
    figure, axes = new_figure(2.7)
    answers = list(next(iter(sources.values())))
    answers = answers[: 8 if is_narrow() else None]
    colors, width = {"training": GREY, "this data": ORANGE, "predicted": BLUE}, 0.8 / len(sources)
    for number, (source, shares) in enumerate(sources.items()):
        places = np.arange(len(answers)) + (number - (len(sources) - 1) / 2) * width
        axes.bar(
            places,
            [shares[answer] for answer in answers],
            width,
            color=colors[source],
            label=source,
        )
    names = [label(answer, 16) for answer in answers]
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_ylabel("share of answers (%)")
    figure.legend(loc="outside upper right", ncols=3, columnspacing=0.8, handlelength=1)
    return figure


def _views(views: Mapping[str, Any]) -> Figure:
    rows = {f"all photos ({views['all'].count:,})": views["all"]}
    rows |= {f"without photo {view}": estimate for view, estimate in views["without"].items()}
    return drawing.accuracy_bars(rows, [BLUE] + [GREY] * (len(rows) - 1))


def _confidence(confidence: Mapping[str, Any]) -> Figure:
    figure, (left, right) = new_figure(2.8, 2)

    def percent(rows: str, column: str) -> Any:
        return 100 * np.array([row[column] for row in confidence[rows]])

    sure, right_share = percent("reliability", "confidence"), percent("reliability", "accuracy")
    counts = percent("reliability", "count")
    left.plot([0, 100], [0, 100], color=GREY, ls="--", lw=0.9)
    left.plot(sure, right_share, color=BLUE, lw=1)
    left.scatter(sure, right_share, 6 + 90 * counts / counts.max(), BLUE, clip_on=False, zorder=3)
    left.set(xlim=(0, 100), ylim=(0, 100), xlabel="confidence (%)", ylabel="accuracy (%)")
    coverage, error = percent("risk_coverage", "coverage"), percent("risk_coverage", "error")
    right.plot(coverage, error, color=BLUE, marker="o", ms=3, markevery=[-1], clip_on=False)
    right.set(xlim=(0, 100), ylim=(0, max(1.1 * error.max(), 1)))
    right.set(xlabel="questions answered, surest first (%)", ylabel="error (%)")
    return figure


def _history(measures: Mapping[str, str], history: list[dict[str, Any]]) -> Figure:
    figure, panels = new_figure(2.2, len(measures), squeeze=False)
    for axes, (key, name), color in zip(panels.flat, measures.items(), (BLUE, GREEN), strict=False):
        epochs, values = ([entry.get(k, np.nan) for entry in history] for k in ("epoch", key))
        axes.plot(epochs, values, color=color, marker="o", ms=3 if len(history) < 50 else 0)
        axes.set(xlabel="epoch", ylabel=name)
        axes.locator_params(axis="x", integer=True)
    return figure


def _differences(rows: Mapping[str, Paired], measure: str) -> Figure:
    names = list(map(wrapped, rows))
    figure, axes = new_figure(0.2 + drawing.rows_height(names))
    axes.axvline(0, color="#444", lw=0.7)
    for is_noise, color, name in ((True, GREY, "within noise"), (False, BLUE, "clear")):
        shown = [row.difference if row.within_noise == is_noise else None for row in rows.values()]
        _dots(axes, shown, color=color, marker="o", label=name)
    drawing.name_rows(axes, names)
    axes.set_xlabel(f"{measure}, B less A")
    figure.legend(loc="outside upper right", ncols=2)
    return figure
