"""Writing a report or a comparison: one page that needs nothing else, its JSON and its plots."""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from isvqa_hf.auditing.advice import usual_error
from isvqa_hf.auditing.comparison import Comparison
from isvqa_hf.auditing.conclusions import SET_PROBE_NAMES, conclusions_of, thresholds_shown
from isvqa_hf.auditing.drawing import NARROW, house_style
from isvqa_hf.auditing.evidence import TOLERANCE, TYPES_SHOWN
from isvqa_hf.auditing.findings import Findings
from isvqa_hf.auditing.gallery import LONGEST_TEXT, Gallery
from isvqa_hf.auditing.plots import comparison_plots, report_plots
from isvqa_hf.auditing.verdict import BASELINE_NAMES
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import amount_text
from isvqa_hf.metrics.wording import shortened
from isvqa_hf.utils.files import atomic_write, require_writable, write_json

GENERATOR = "isvqa_hf"
_PLOT_NAMES = """baselines amounts types truths rare mistakes counts answers views confidence
history differences lp"""


def companions(page: Path) -> tuple[Path, Path]:
    """The JSON file and the folder of plots."""
    return page.with_suffix(".json"), page.with_name(f"{page.stem}_plots")


def check_page(page: Path) -> None:
    """Only our own earlier files may be replaced: report.json could be someone's predictions."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise IsvqaError(f"{page}: the page is HTML. End its name in .html.")
    require_writable(page.parent)
    figures, plots = companions(page)
    marks = {page: f'"generator" content="{GENERATOR}"', figures: f'"generator": "{GENERATOR}"'}
    foreign = [
        path for path, mark in marks.items() if path.exists() and not _starts_with(path, mark)
    ]
    foreign += [plots] if plots.exists() and not (plots.is_dir() and page.exists()) else []
    if foreign:
        raise IsvqaError(f"{foreign[0]} exists and is not from a report. Choose another --output.")


def _starts_with(path: Path, mark: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(300)


def as_json(figures: Findings | Comparison) -> dict[str, Any]:
    said = conclusions_of(figures) if isinstance(figures, Findings) else None
    words = {} if said is None else {"conclusions": [conclusion.text for conclusion in said]}
    return {"generator": GENERATOR} | asdict(figures) | words


def write_report(page: Path, findings: Findings, gallery: Gallery, data_name: str) -> None:
    rows, questions = findings.handover or [], list(findings.per_question.values())
    thresholds = [row.confidence for row in rows]
    thresholds += [kept.confidence for row in rows for kept in row.per_question.values()]
    shown = [q for n, q in enumerate(questions) if n < TYPES_SHOWN or q.alert or not q.is_type]
    parts = {
        "conclusions": conclusions_of(findings),
        "probe_names": SET_PROBE_NAMES,
        "questions": sorted(shown, key=lambda own: not own.only_guesses),
        "thresholds": thresholds_shown(thresholds),
        "usual_error": usual_error([row.max_error for row in rows]) if rows else None,
    }
    _write(
        page, "report.html", findings, report_plots, gallery=gallery, data_name=data_name, **parts
    )


def write_comparison(page: Path, comparison: Comparison, gallery: Gallery, data_name: str) -> None:
    _write(
        page, "comparison.html", comparison, comparison_plots, gallery=gallery, data_name=data_name
    )


@house_style()
def _write(
    page: Path,
    template: str,
    figures: Findings | Comparison,
    draw: Callable[[Any], Mapping[str, Figure]],
    **parts: Any,
) -> None:
    plots = draw(figures)
    with house_style(NARROW):
        narrow = {
            name: _data_url(figure) for name, figure in draw(figures).items() if name != "baselines"
        }
    templates = Environment(
        loader=PackageLoader("isvqa_hf.auditing"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["show"] = lambda value, spec="": (
        "n/a" if value is None else format(value, spec)
    )
    templates.filters |= {"amount": amount_text, "short": shortened}
    html = templates.get_template(template).render(
        generator=GENERATOR,
        figures=figures,
        plots={name: (_data_url(plots[name]), address) for name, address in narrow.items()},
        longest=LONGEST_TEXT,
        tolerance=TOLERANCE,
        baseline_names=BASELINE_NAMES,
        types=list(figures.per_type.items())[:TYPES_SHOWN],
        **parts,
    )
    with atomic_write(page) as draft:
        draft.write_text(html, encoding="utf-8", errors="replace")

    json_file, folder = companions(page)
    write_json(json_file, as_json(figures))
    for name in _PLOT_NAMES.split():
        for kind in ("pdf", "png"):
            (path := folder / f"{name}.{kind}").unlink(missing_ok=True)  # An earlier report's.
            if name in plots:
                with atomic_write(path) as draft:
                    plots[name].savefig(draft, format=kind, dpi=300)


def _data_url(figure: Figure) -> str:
    """As an image, in which a browser runs nothing."""
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    figure.set_layout_engine(None)  # The layout is found, and the other formats keep it.
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
