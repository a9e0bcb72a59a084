"""From a study's answers to its figures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from isvqa_hf.analysis.evidence import Questionnaire
from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.intervals import Estimate
from isvqa_hf.studies.estimates import over_seeds
from isvqa_hf.studies.measures import Measure, Sums
from isvqa_hf.studies.plan import Study
from isvqa_hf.studies.runs import Tables


@dataclass(frozen=True)
class Cell:
    mean: Estimate | None  # None where no question is of the measure's kind.
    by_seed: list[float]
    difference: Estimate | None  # From the baseline, paired by seed and question.


@dataclass(frozen=True)
class Row:
    variant: str
    baseline: str
    cells: dict[str, Cell]  # By the measure's title.
    minutes: float  # Of processor time, for one training.


def questionnaire(study: Study, tables: Tables) -> Questionnaire:
    """Also finds out, before any training, whether each measure can be taken."""
    if unanswered := [example for example in tables.test if not example.answers]:
        raise IsvqaError(f"{unanswered[0].source}: a test question needs its answer. Add it.")
    asked = Questionnaire(tables.test, AnswerPriors.from_examples(tables.training))
    for measure in study.measures:
        measure.sums(asked, [""] * len(tables.test))
    return asked


def rows_of(
    study: Study, tables: Sequence[Tables], asked: Sequence[Questionnaire], output: Path
) -> list[Row]:
    baselines: dict[str, tuple[str, dict[str, list[Sums]]]] = {}
    rows = []
    for own, questions in zip(tables, asked, strict=True):
        sums = {m.title: _sums(m, own, questions, study.seeds, output) for m in study.measures}
        baseline, reference = baselines.setdefault(own.test_mark, (own.variant.name, sums))
        cells = {}
        for measure in study.measures:
            runs, difference = sums[measure.title], None
            mean, by_seed = over_seeds(questions.resampler, runs)
            if mean and mean.low is not None and mean.high is not None:
                mean = replace(mean, low=max(mean.low, 0), high=min(mean.high, measure.most))
            if reference is not sums:
                difference, _ = over_seeds(questions.resampler, runs, reference[measure.title])
            cells[measure.title] = Cell(mean, by_seed, difference)
        minutes = fmean(own.seconds(output, seed) for seed in study.seeds) / 60
        rows.append(Row(own.variant.name, baseline, cells, minutes))
    return rows


def _sums(
    measure: Measure, tables: Tables, asked: Questionnaire, seeds: list[int], output: Path
) -> list[Sums]:
    if measure.probe == "guessed":
        assert asked.priors is not None
        return [measure.sums(asked, asked.priors.guess(tables.test))] * len(seeds)
    return [measure.sums(asked, tables.answers(output, seed, measure.probe)) for seed in seeds]
