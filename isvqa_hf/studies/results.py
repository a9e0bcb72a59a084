"""From a study's answers to its figures, with 95% intervals over test sets and seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.intervals import Estimate, SetResampler
from isvqa_hf.studies.measures import Measure, Sums
from isvqa_hf.studies.plan import Study
from isvqa_hf.studies.runs import Tables


def over_seeds(
    resampler: SetResampler, runs: Sequence[Sums], baseline: Sequence[Sums] = ()
) -> tuple[Estimate | None, list[float]]:
    """The mean over seeds, and each seed's figure. With a `baseline`, of the paired differences."""
    every = [*runs, *baseline]

    def figures(*sums: NDArray[Any]) -> NDArray[Any]:
        each = np.hstack([run.statistic(*sums[2 * n : 2 * n + 2]) for n, run in enumerate(every)])
        if baseline:
            each = each[:, : len(runs)] - each[:, len(runs) :]
        return np.column_stack([each, each.mean(1)])

    values, deviations = resampler.spread(figures, *(t for run in every for t in run.tables))
    *by_seed, mean = values.tolist()
    if math.isnan(mean):  # No question is of its kind.
        return None, []
    if resampler.set_count < 2:
        return Estimate(mean, None, None, len(runs)), by_seed
    reach = margin(float(deviations[-1]), resampler.set_count, by_seed)
    return Estimate(mean, mean - reach, mean + reach, len(runs)), by_seed


def margin(deviation: float, sets: int, by_seed: Sequence[float]) -> float:
    """The two variances add, with the degrees of freedom of Welch and Satterthwaite."""
    parts = [(deviation**2 * sets / (sets - 1), sets - 1)]
    if (seeds := len(by_seed)) > 1:
        parts.append((float(np.var(by_seed, ddof=1)) / seeds, seeds - 1))
    if (variance := sum(own for own, _ in parts)) < 1e-18:
        return 0.0
    freedom = variance**2 / sum(own**2 / degrees for own, degrees in parts)
    return float(special.stdtrit(freedom, 0.975)) * math.sqrt(variance)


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
