"""Fitting a blend: cross-validate its parts, weigh them, and let go of those that add nothing."""

import copy
import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import set_seed
from transformers.trainer_utils import TrainOutput

from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.decoding import checklist_answers, checklist_confidences
from isvqa_hf.inference.untuned import load_untuned
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.modeling.backbones.blend.backbone import EXTRACTOR_OF, SUMMARY
from isvqa_hf.modeling.backbones.blend.mixer import Mixer
from isvqa_hf.modeling.backbones.blend.summaries import Summaries
from isvqa_hf.modeling.backbones.blend.table import BLIP, PARTS, READER, Labels
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key
from isvqa_hf.training import splitting
from isvqa_hf.training.blend_assembly import ALREADY_FITTED
from isvqa_hf.training.sources import GivenModel
from isvqa_hf.training.validation import Answers, ValidationResult
from isvqa_hf.vision.extractors.named import MAIN

logger = logging.getLogger(__name__)

_ENOUGH_SETS = 1000  # To weigh the parts on. A larger table's other folds are not run.
# After so many sets, BLIP reads on only if it follows the labels by so many standard errors.
_BLIP_SAMPLES = {10: 1.5, 20: 2.0, 60: 2.0}
_NEARLY_AS_GOOD = 0.05
_LAST_SAMPLE_SHARE = 0.5  # Of the gain that would keep it, which its last sample must show too.
# In nats, what a network must add to stay: for each set, and in all. BLIP is three times the size
# of the others, and on a few dozen sets any further part seems to add a little.
_LEAST_GAINS = {MAIN: (0.01, 0.0), SUMMARY: (0.01, 0.0), EXTRACTOR_OF[BLIP]: (0.05, 4.0)}


class BlendFit:
    """One run of an `IsvqaTrainer` whose model is a blend. All processes find the same."""

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.model, self.processor = trainer, trainer.model, trainer.processing_class
        self.backbone: Any = self.model.backbone
        if self.model.own_folder() or self.backbone.is_fitted:
            raise IsvqaError(ALREADY_FITTED)
        if len(trainer.folds) < 2:
            raise IsvqaError(
                "A blend is weighed on sets that it did not learn from, and all of these belong "
                "together. Add others, or use --backbone blip."
            )
        self.table = copy.deepcopy(self.backbone.table).cpu()
        self.examples, self.labels, self._one_for_each_set = self._labelled()
        self.scores = torch.zeros(len(self.examples), len(PARTS), self.table.slots.shape[1])

    def run(self, checkpoint: Any, **options: Any) -> tuple[TrainOutput, ValidationResult | None]:
        """BLIP joins after the steps, so that no checkpoint holds it."""
        trainer, backbone = self.trainer, self.backbone
        trainer.start_model()
        from_half = self._fit_ridges()
        rows = self._cross_validate_reader()
        self.examples, from_half = [self.examples[n] for n in rows.tolist()], from_half[rows]
        self.labels, self.scores = self.labels.take(rows), self.scores[rows]
        self._weigh(backbone.settings.parts)
        set_seed(trainer.args.seed)
        output = trainer.take_steps(checkpoint, **options)

        ridges = list(backbone.ridges)
        halved = self._answers(self.scores, ridges).plain, self._answers(from_half, ridges).plain
        self._keep(self._worthwhile(self._with_blip_if_promising()))
        if trainer.validation:
            return output, None
        found = self._answers(self.scores, backbone.settings.parts)
        found = replace(found, swapped=[found.plain[row] for row in self._other_rows()])
        folds = len(trainer.folds)
        history = trainer.state.log_history
        return output, ValidationResult(
            self.examples, self._guesses(), found, None, folds, halved, history
        )

    def _labelled(self) -> tuple[list[Example], Labels, list[Example]]:
        """The usable rows, their labels, and a row for each number in `Labels.sets`."""
        form, first = self.processor.question_format, self.backbone.settings.first_question_token
        dealt = [
            (example, token - first + 1, number)
            for number, fold in enumerate(self.trainer.folds)
            for example in self.trainer.checklist.applied_to(splitting.questions_in(fold))
            if (token := form.own_opening(example.question)) is not None
        ]
        if not dealt:
            raise IsvqaError("This blend was made for other questions. Create it from this table.")
        examples, numbers, folds = zip(*dealt, strict=True)
        places: dict[Any, int] = {}
        sets = [places.setdefault(example.images, len(places)) for example in examples]
        targets = self.table.targets_of(examples, torch.tensor(numbers), self.processor.answers)
        labels = Labels(torch.tensor(numbers), targets, torch.tensor(sets), torch.tensor(folds))
        by_set = list({example.images: example for example in examples}.values())
        usable = targets.isfinite().nonzero()[:, 0]
        return [examples[row] for row in usable.tolist()], labels.take(usable), by_set

    def _fit_ridges(self) -> Tensor:
        """Also gives their scores from half of the labels, to show what labels are worth."""
        backbone, labels, order = self.backbone, self.labels, []
        found: dict[str, list[Summaries]] = {part: [] for part in backbone.ridges}
        passes = self.trainer.new_predictor().passes(self._one_for_each_set, self.trainer.stores)
        for rows, _, encoded in passes:
            order += rows
            for part, batches in found.items():
                batches.append(backbone.summaries(encoded.visuals, part))
        from_half, places = torch.zeros_like(self.scores), torch.tensor(order).argsort()
        for part, batches in found.items():
            summaries = Summaries(*(own.cpu()[places] for own in Summaries.joined(batches)))
            ridge, column = copy.deepcopy(backbone.ridges[part]).cpu(), PARTS.index(part)
            for half in (labels.sets % 2 == 0, labels.sets % 2 == 1):
                from_half[half, column] = ridge.fit(self.table, summaries, labels.take(half))
            self.scores[:, column] = ridge.fit(self.table, summaries, labels)
            backbone.ridges[part].load_state_dict(ridge.state_dict())
        return from_half

    def _cross_validate_reader(self) -> Tensor:
        """The rows that it has answered."""
        trainer, labels = self.trainer, self.labels
        sizes = torch.tensor(
            [len(labels.sets[labels.folds == n].unique()) for n in range(len(trainer.folds))]
        )
        count = int((sizes.cumsum(0) - sizes < _ENOUGH_SETS).sum())
        for number in tqdm(range(count), desc="Cross-validating", unit="part", leave=False):
            others = splitting.other_folds(trainer.folds, trainer.folds[number])
            set_seed(trainer.args.seed + 1 + number)
            model = type(self.model)(copy.deepcopy(self.model.config))
            # The start decides whether a small object is found, so the folds must share it.
            model.backbone.reader.load_state_dict(self.backbone.reader.state_dict())
            source = GivenModel(
                model, self.processor, trainer.source.args, copy.copy(trainer.source.data)
            )
            with trainer.trained_on(splitting.questions_in(others), source=source) as fold:
                self._ask(fold.new_predictor(), READER, (labels.folds == number).nonzero()[:, 0])
        return (labels.folds < count).nonzero()[:, 0]

    def _ask(self, predictor: Any, part: str, rows: Tensor) -> None:
        asked, column = [self.examples[row] for row in rows.tolist()], PARTS.index(part)
        for own, result, _ in predictor.passes(asked, self.trainer.source.data.region_store):
            self.scores[rows[own], column] = result.output.part_scores[:, column].cpu()

    def _with_blip_if_promising(self) -> list[str]:
        """The parts that have answered every row."""
        backbone, others = self.backbone, self.backbone.settings.parts
        if backbone.blip_weights is None:
            return list(others)
        blip, processor = load_untuned(backbone.blip_weights)
        spelt = processor.answer_tokens([answer_key(answer) for answer in self.processor.answers])
        backbone.hold(blip.to(self.model.device), [ids[0] if ids else 0 for ids in spelt])
        self.processor.extractors[EXTRACTOR_OF[BLIP]] = processor.extractor
        predictor, labels = self.trainer.new_predictor(), self.labels
        mixed = copy.deepcopy(backbone.mixer).cpu().mixed(self.table, self.scores, labels.numbers)
        sample, is_read = self._varied_sets(), torch.zeros(len(labels.sets), dtype=torch.bool)
        for size, signal in _BLIP_SAMPLES.items():
            if (is_wanted := torch.isin(labels.sets, sample[:size])).all():
                break
            self._ask(predictor, BLIP, (is_wanted & ~is_read).nonzero()[:, 0])
            if not self._is_promising((is_read := is_wanted).nonzero()[:, 0], mixed, signal):
                return list(others)
            if size == max(_BLIP_SAMPLES) and not self._blip_adds(is_read.nonzero()[:, 0], others):
                return list(others)
        self._ask(predictor, BLIP, (~is_read).nonzero()[:, 0])
        return [*others, BLIP]

    def _blip_adds(self, rows: Tensor, others: Sequence[str]) -> bool:
        """To be as good as the rest at one hard question is not yet worth reading every set."""
        labels, mixer = self.labels.take(rows), Mixer(self.table)
        without, loss = (
            mixer.fit(self.table, self.scores[rows], labels, parts)
            for parts in (others, [*others, BLIP])
        )
        for_each_set, _ = _LEAST_GAINS[EXTRACTOR_OF[BLIP]]
        return without - loss > _LAST_SAMPLE_SHARE * for_each_set * len(labels.sets.unique())

    def _varied_sets(self) -> Tensor:
        """Each next set has the answers that the sample has least of, so rare ones come early."""
        labels, found = self.labels, self.trainer.photo_keys
        # Keys are hashes, so ties fall at random, and a later run finds its sample in the store.
        keys = [[found.get(photo, "") for photo in e.images] for e in self._one_for_each_set]
        left = sorted(labels.sets.unique().tolist(), key=keys.__getitem__)
        sample: list[int] = []
        places = labels.targets.long() * ~self.table.is_amount[labels.numbers]
        has = torch.zeros(len(keys), self.table.slot_count)
        has[labels.sets, self.table.slots[labels.numbers, places]] = 1
        while left and len(sample) < max(_BLIP_SAMPLES):
            news = has[left] @ (1 / (1 + has[sample].sum(0)))
            sample.append(left.pop(int(news.argmax())))
        return torch.tensor(sample)

    def _is_promising(self, rows: Tensor, mixed: Tensor, signal: float) -> bool:
        """Whether at some question BLIP follows the labels, and nearly as well as the rest do."""
        for number in self.labels.numbers[rows].unique():
            own = rows[self.labels.numbers[rows] == number]
            truths, width = self.labels.targets[own, None], int(self.table.is_slot[number].sum())
            if not self.table.is_amount[number]:
                truths = (truths == torch.arange(width)).float()
            blip, rest = (
                _correlation(scores[own, :width], truths)
                for scores in (self.scores[:, PARTS.index(BLIP)], mixed)
            )
            if blip * len(own) ** 0.5 > signal and blip > rest - _NEARLY_AS_GOOD:
                return True
        return False

    def _worthwhile(self, parts: list[str]) -> list[str]:
        """Without the networks that add too little. The dearest is tried first."""
        sets, mixer = len(self.labels.sets.unique()), Mixer(self.table)
        loss = mixer.fit(self.table, self.scores, self.labels, parts)
        for network in dict.fromkeys(EXTRACTOR_OF[part] for part in reversed(parts)):
            if others := [part for part in parts if EXTRACTOR_OF[part] != network]:
                without = mixer.fit(self.table, self.scores, self.labels, others)
                for_each_set, in_all = _LEAST_GAINS[network]
                if without - loss < max(for_each_set * sets, in_all):
                    parts, loss = others, without
        return parts

    def _keep(self, parts: list[str]) -> None:
        extractors = self.processor.extractors
        for name in set(extractors) - {EXTRACTOR_OF[part] for part in parts}:
            del extractors[name]
        self.backbone.keep(parts, extractors[MAIN].feature_size)
        self._weigh(parts)
        self.trainer.open_stores()
        logger.info("The blend keeps these parts: %s.", ", ".join(parts))

    def _weigh(self, parts: Collection[str]) -> None:
        mixer = self._mixer(self.scores, self.labels, parts)
        self.backbone.mixer.load_state_dict(mixer.state_dict())

    def _mixer(self, scores: Tensor, labels: Labels, parts: Collection[str]) -> Mixer:
        mixer = Mixer(self.table)
        mixer.fit(self.table, scores, labels, parts)
        return mixer

    def _answers(self, scores: Tensor, parts: Sequence[str]) -> Answers:
        """Each row's, by weights that did not see its fold either."""
        labels, boost = self.labels, self.backbone.settings.rare_answer_boost
        folds = labels.folds if labels.folds.max() else labels.sets * 2 // (labels.sets.max() + 1)
        found, order = [], []
        for held in (folds == fold for fold in folds.unique()):
            mixer = self._mixer(scores[~held], labels.take(~held), parts)
            logits, verdicts = mixer(self.table, scores[held], labels.numbers[held], boost)
            best = checklist_answers(logits, verdicts, self.processor.answers, 1)
            plain = [own[0]["answer"] if own else "" for own in best]
            found.append(Answers(plain, checklist_confidences(logits, verdicts).numpy()))
            order += held.nonzero()[:, 0].tolist()
        joined, places = Answers.joined(found), torch.tensor(order).argsort().tolist()
        return Answers([joined.plain[place] for place in places], joined.confidences[places])

    def _other_rows(self) -> list[int]:
        """For each row, that of the same question about a set from far down the folds."""
        others = torch.arange(len(self.examples))
        for number in self.labels.numbers.unique():
            rows = (self.labels.numbers == number).nonzero()[:, 0]
            others[rows] = rows.roll(len(rows) // 2)
        return others.tolist()

    def _guesses(self) -> list[str]:
        folds, guesses = self.trainer.folds, []
        for number in self.labels.folds.unique().tolist():
            held = [
                self.examples[n] for n in (self.labels.folds == number).nonzero()[:, 0].tolist()
            ]
            others = splitting.questions_in(splitting.other_folds(folds, folds[number]))
            guesses += AnswerPriors.from_examples(others).suited_to(held).guess(held)
        return guesses


def _correlation(first: Tensor, second: Tensor) -> float:
    first, second = ((own - own.mean(0)).flatten() for own in (first, second))
    return float(torch.cosine_similarity(first, second, dim=0))
