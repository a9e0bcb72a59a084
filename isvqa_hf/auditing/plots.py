"""The plots of a report and of a comparison. Call them within `house_style`."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from isvqa_hf.auditing import drawing
from isvqa_hf.auditing.comparison import Comparison
from isvqa_hf.auditing.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    is_narrow,
    label,
    new_figure,
    type_label,
)
from isvqa_hf.auditing.evidence import TYPES_SHOWN, Shares
from isvqa_hf.auditing.findings import Findings, TypeFindings
from isvqa_hf.auditing.verdict import BASELINE_NAMES
from isvqa_hf.metrics.intervals import Estimate

_ROW = 0.24  # Inches.
_MARGINS = 0.65


def report_plots(findings: Findings) -> dict[str, Figure]:
    types = dict(islice(findings.per_type.items(), TYPES_SHOWN))
    optional: dict[str, tuple[Any, Any]] = {
        "mistakes": (_mistakes, findings.priors_beside_mistakes),
        "counts": (_counts, findings.per_count),
        "answers": (_answers, findings.commonest_answers),
        "views": (_views, findings.views),
        "confidence": (_confidence, findings.confidence),
        "history": (_history, findings.history),
    }
    always = {"baselines": _baselines(findings), "types": _types(types), "rare": _rare(types)}
    return always | {name: draw(figures) for name, (draw, figures) in optional.items() if figures}


def comparison_plots(comparison: Comparison) -> dict[str, Figure]:
    plots = {"differences": _differences(comparison)}
    if comparison.priors_beside_mistakes:
        plots["mistakes"] = _mistakes(comparison.priors_beside_mistakes)
    return plots


def _type_rows(count: int) -> float:
    """Their height, with two lines for each on a narrow page."""
    return count * (0.34 if is_narrow() else _ROW)


def _baselines(findings: Findings) -> Figure:
    rows = {"the model": findings.accuracy}
    rows |= {BASELINE_NAMES[name]: estimate for name, estimate in findings.baselines.items()}
    figure, axes = new_figure(_MARGINS + _ROW * len(rows))
    drawing.accuracy_bars(axes, rows, [BLUE] + [GREY] * len(findings.baselines))
    return figure


def _types(types: Mapping[str, TypeFindings]) -> Figure:
    figure, (left, right) = new_figure(_MARGINS + _type_rows(len(types)), 2, width_ratios=[2, 3])
    drawing.accuracy_bars(left, {f"{n}": row.accuracy for n, row in enumerate(types.values())})
    drawing.name_rows(
        left, [type_label(name, f" ({row.accuracy.count:,})") for name, row in types.items()]
    )
    for place, row in enumerate(types.values()):
        drawing.stacked_shares(right, place, row.answer_shares, inches=1.7 if is_narrow() else 2.4)
    drawing.name_rows(right, [type_label(name) if is_narrow() else "" for name in types])
    right.set_xlabel("true answers (%)")
    return figure


def _rare(types: Mapping[str, TypeFindings]) -> Figure:
    figure, axes = new_figure(_MARGINS + 0.2 + _type_rows(len(types)))
    for name, color, marker, shift in (("frequent", BLUE, "o", -0.13), ("rare", ORANGE, "s", 0.13)):
        rows = [getattr(row, f"{name}_answers") for row in types.values()]
        _dots(axes, rows, shift, color=color, marker=marker, label=f"{name} answers")
    drawing.name_rows(axes, list(map(type_label, types)))
    axes.set(xlim=(-1, 101), xlabel="accuracy (%)")
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _dots(axes: Any, rows: list[Estimate | None], shift: float = 0, **style: Any) -> None:
    known = {place + shift: row for place, row in enumerate(rows) if row}
    values, whiskers = [row.value for row in known.values()], drawing.whiskers(list(known.values()))
    axes.errorbar(values, list(known), xerr=whiskers, ls="", ms=4, lw=0.9, **style)
    axes.grid(axis="y", color="#eceef0")


def _mistakes(types: Mapping[str, Mapping[str, Shares]]) -> Figure:
    rows = sum(map(len, types.values()))
    figure, axes = new_figure(_MARGINS + 0.16 * rows + (0.16 if is_narrow() else 0.07) * len(types))
    place, sources, middles = 0.0, {}, []
    for bars in types.values():
        middles.append(place + (len(bars) - 1) / 2)
        for source, shares in bars.items():
            drawing.stacked_shares(axes, place, shares, inches=1.6 if is_narrow() else 4.0)
            sources[place] = source
            place += 1
        place += 1 if is_narrow() else 0.45
    drawing.name_rows(axes, list(sources.values()), list(sources))
    axes.tick_params(axis="y", labelsize=7, labelcolor="#555", labelleft=False, labelright=True)
    names = axes.secondary_yaxis("left")
    names.set_yticks(middles, list(map(type_label, types)))
    names.tick_params(length=0)
    names.spines["left"].set_visible(False)
    axes.set_xlabel("share of answers (%)")
    return figure


def _counts(counts: Mapping[str, Estimate]) -> Figure:
    if is_narrow():
        figure, axes = new_figure(_MARGINS + _ROW * len(counts))
        drawing.accuracy_bars(
            axes, {f"count {n} ({row.count:,})": row for n, row in counts.items()}
        )
        return figure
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
    rows = {f"all images ({views['all'].count:,})": views["all"]}
    rows |= {f"without image {view}": estimate for view, estimate in views["without"].items()}
    figure, axes = new_figure(_MARGINS + _ROW * len(rows))
    drawing.accuracy_bars(axes, rows, [BLUE] + [GREY] * (len(rows) - 1))
    return figure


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


def _history(history: list[dict[str, Any]]) -> Figure:
    figure, both = new_figure(2.2, 2)
    measures = {"eval_accuracy": "validation accuracy (%)", "eval_lp_score": "validation LP score"}
    for axes, (key, name), color in zip(both, measures.items(), (BLUE, GREEN), strict=True):
        epochs, values = ([entry.get(k, np.nan) for entry in history] for k in ("epoch", key))
        axes.plot(epochs, values, color=color, marker="o", ms=3 if len(history) < 50 else 0)
        axes.set(xlabel="epoch", ylabel=name)
        axes.locator_params(axis="x", integer=True)
    return figure


def _differences(comparison: Comparison) -> Figure:
    types = dict(islice(comparison.per_type.items(), TYPES_SHOWN))
    measures = {"accuracy": "accuracy", "lp_score": "LP score"}
    measures = {key: name for key, name in measures.items() if getattr(comparison, key)}
    height = _MARGINS + _ROW * (len(types) + 1)
    figure, panels = new_figure(height, len(measures), sharey=True, squeeze=False)
    for axes, (key, name) in zip(panels.flat, measures.items(), strict=True):
        rows = [getattr(comparison, key), *(row[key] for row in types.values())]
        axes.axvline(0, color="#444", lw=0.7)
        for within_noise, color in ((True, GREY), (False, BLUE)):
            shown = [r.difference if r and r.within_noise == within_noise else None for r in rows]
            _dots(axes, shown, color=color, marker="o")
        drawing.name_rows(axes, ["all questions", *map(type_label, types)])
        axes.set_xlabel(f"{name}, B less A (points)")
    return figure
