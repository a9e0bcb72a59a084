"""Asking a system the questions and the probes, and `isvqa report` from Python."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from isvqa_hf.auditing import probes
from isvqa_hf.auditing.evidence import Evidence, Questionnaire
from isvqa_hf.auditing.findings import Findings, analyze
from isvqa_hf.auditing.gallery import report_cards
from isvqa_hf.auditing.pages import check_page, write_report
from isvqa_hf.auditing.probes import PROBE_QUESTIONS
from isvqa_hf.data.checks import photo_places, require_answers
from isvqa_hf.data.dataset import Data, examples_of
from isvqa_hf.data.photos import with_blank_photos
from isvqa_hf.data.predictions import Prediction
from isvqa_hf.data.reading import Problems
from isvqa_hf.inference.protocol import Predictor
from isvqa_hf.inference.writers import FunctionPredictor
from isvqa_hf.records import Example
from isvqa_hf.utils.files import PathLike
from isvqa_hf.vision.keys import key_finder

logger = logging.getLogger(__name__)


class Probe:
    def __init__(self, predictor: Predictor, region_store: str | None = None) -> None:
        self.predictor, self.region_store = predictor, region_store

    def answers(self, examples: Sequence[Example], zero_features: bool = False) -> list[str]:
        found = self.predictor.predict(examples, self.region_store, None, zero_features)
        return [prediction["answer"] for prediction in found]

    def plainly(self, name: str, examples: Sequence[Example]) -> Evidence:
        found = self.predictor.predict(examples, self.region_store)
        return self._evidence(name, found, self._keys(examples))

    def fully(
        self, name: str, examples: Sequence[Example], most: int = probes.PROBE_QUESTIONS
    ) -> Evidence:
        """All in one call, so that a server's requests are counted before the first is made."""
        keys = self._keys(examples)
        plan = probes.plan_probes(examples, keys, most)
        if not self.predictor.has_regions:
            plan["zeroed"] = probes.whole(with_blank_photos(examples))
        again = probes.questions_of(plan)
        logger.info(
            "Asking %s questions, and %s more as probes.", f"{len(examples):,}", f"{len(again):,}"
        )
        found = self.predictor.predict([*examples, *again], self.region_store)
        evidence = self._evidence(name, found[: len(examples)], keys)
        probes.add_to(
            evidence, probes.answered(plan, (p["answer"] for p in found[len(examples) :]))
        )
        if self.predictor.has_regions:
            evidence.zeroed = self.answers(examples, zero_features=True)
        return evidence

    def _keys(self, examples: Sequence[Example]) -> dict[str, str]:
        find_keys = key_finder(self.region_store, self.predictor.reads_photos)
        return find_keys(photo_places(examples), Problems())

    def _evidence(self, name: str, found: list[Prediction], keys: dict[str, str]) -> Evidence:
        record = self.predictor.record
        return Evidence(
            name,
            found,
            attend=lambda some: self.predictor.attend(some, self.region_store),
            priors=record.priors,
            seen=record.seen,
            photo_keys=keys,
            history=record.history,
            calibration=record.calibration,
            seen_coco=record.seen_coco,
        )


def audit(
    system: Predictor | Callable[..., Any],
    dataset: Data,
    output: PathLike | None = None,
    train_dataset: Data | None = None,
    probe_questions: int = PROBE_QUESTIONS,
    lp: bool = False,
) -> Findings:
    """Find out whether a system looks, and write the report to `output` if that is given.

    Args:
        system: A predictor, or a function as `FunctionPredictor` takes it.
        train_dataset: For LP and guessing (default: what the model's folder keeps of it).
        probe_questions: The most questions in each probe of a set's photos or of options.
        lp: Show the LP score for a checklist too.
    """
    require_answers(examples := examples_of(dataset))
    if output:
        check_page(Path(output))
    predictor: Any = system if hasattr(system, "record") else FunctionPredictor(system)
    name = getattr(system, "__name__", "the model")
    evidence = Probe(predictor).fully(name, examples, probe_questions)
    if training := examples_of(train_dataset) if train_dataset else []:
        evidence.learn_from(training, examples)
    findings = analyze(asked := Questionnaire(examples, evidence.priors), evidence, lp=lp)
    if output:
        write_report(Path(output), findings, report_cards(asked, evidence), "the data")
    return findings
