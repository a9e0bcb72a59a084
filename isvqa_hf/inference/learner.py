"""A model that refits in an instant, to suggest answers while a person labels."""

from collections.abc import Sequence

import torch

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.inference.decoding import checklist_answers
from isvqa_hf.inference.protocol import Answer
from isvqa_hf.kinds import kinds_of, question_key
from isvqa_hf.modeling.backbones.blend.mixer import Mixer
from isvqa_hf.modeling.backbones.blend.ridge import Ridge
from isvqa_hf.modeling.backbones.blend.summaries import Summaries
from isvqa_hf.modeling.backbones.blend.table import (
    PARTS,
    PHOTO_RIDGE,
    BlendSettings,
    Labels,
    Plan,
    QuestionTable,
)
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.records import Example, RegionSet
from isvqa_hf.utils import hardware
from isvqa_hf.vision.extractors.named import MAIN, Extractors
from isvqa_hf.vision.extractors.patches import SummaryExtractor

Photos = tuple[str | None, ...]

_FOLDS = 5


class Learner:
    """A blend's regression on one encoder's summaries. It suggests the likeliest answer."""

    def __init__(self, encoder: str | None = None) -> None:
        extractor = SummaryExtractor.create(encoder)
        self._extractors, self._summary_count = Extractors(extractor), extractor.summary_count
        device = hardware.best_device()
        self._extractors.to(device, hardware.choose_precision("auto", device))
        self._read: dict[Photos, RegionSet] = {}
        self._numbers: dict[str, int] = {}
        self._suggested: dict[Photos, list[list[Answer]]] = {}

    def read(self, photos: Photos) -> None:
        """Encode a set's photos, as they are now."""
        self._read[photos] = self._extractors.regions_of(photos)[MAIN]
        self._suggested.pop(photos, None)

    @torch.no_grad()
    def fit(self, examples: Sequence[Example]) -> None:
        """Learn from these alone, whose sets have been read."""
        self._numbers, self._suggested = {}, {}
        if not (examples := [example for example in examples if example.agreed_answer]):
            return
        kinds = kinds_of(examples)
        checklist = Checklist(list(kinds), kinds)
        examples = checklist.applied_to(examples)
        plan = Plan.of(examples, checklist)
        self._settings, self._answers = BlendSettings(**plan.settings), plan.answers
        table = self._table = QuestionTable(self._settings, plan.answers)
        sets = {photos: n for n, photos in enumerate(dict.fromkeys(e.images for e in examples))}
        groups = {own: n for n, own in enumerate(dict.fromkeys(map(_group_of, examples)))}
        numbers = torch.tensor([plan.numbers[question_key(e.question)] for e in examples])
        labels = Labels(
            numbers,
            table.targets_of(examples, numbers, plan.answers),
            torch.tensor([sets[example.images] for example in examples]),
            torch.tensor([groups[_group_of(example)] % _FOLDS for example in examples]),
        )
        labels = labels.take(labels.targets.isfinite())
        self._ridge, self._mixer = Ridge(table, self._extractors[MAIN].feature_size), Mixer(table)
        scores = self._ridge.fit(table, Summaries.joined([*map(self._summary, sets)]), labels)
        self._mixer.fit(table, _as_every_part(scores), labels, [PHOTO_RIDGE])
        self._numbers = plan.numbers

    @torch.no_grad()
    def suggest(self, question: str, photos: Photos) -> Answer | None:
        """None for a question without labels."""
        if (number := self._numbers.get(question_key(question))) is None:
            return None
        if photos not in self._suggested:
            table, numbers = self._table, torch.arange(len(self._table))
            scores = self._ridge(table, self._summary(photos), numbers * 0, numbers)
            logits, verdicts = self._mixer(table, _as_every_part(scores), numbers, boost=0)
            self._suggested[photos] = checklist_answers(logits, verdicts, self._answers, 1)
        return next(iter(self._suggested[photos][number]), None)

    def _summary(self, photos: Photos) -> Summaries:
        visuals = Visuals.of([self._read[photos]])
        return Summaries.of(visuals, self._settings.own_cameras, self._summary_count)


def _group_of(example: Example) -> object:
    return example.group or example.images


def _as_every_part(scores: torch.Tensor) -> torch.Tensor:
    """The mixer gives the other parts no weight."""
    return scores.unsqueeze(1).expand(-1, len(PARTS), -1)
