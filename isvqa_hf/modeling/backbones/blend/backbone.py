"""The backbone that holds a blend's parts, and asks each of them."""

import math
from functools import partial
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from isvqa_hf.modeling.backbones.base import (
    Backbone,
    BackboneOutput,
    FrozenReader,
    register_backbone,
)
from isvqa_hf.modeling.backbones.blend.mixer import Mixer
from isvqa_hf.modeling.backbones.blend.reader import PatchReader
from isvqa_hf.modeling.backbones.blend.ridge import Ridge
from isvqa_hf.modeling.backbones.blend.summaries import Summaries, VisualWords, is_patch
from isvqa_hf.modeling.backbones.blend.table import (
    BLIP,
    PARTS,
    PATCH_RIDGE,
    PHOTO_RIDGE,
    READER,
    BlendSettings,
    QuestionTable,
)
from isvqa_hf.modeling.backbones.blip.backbone import BlipBackbone
from isvqa_hf.modeling.backbones.blip.sets import Joint
from isvqa_hf.modeling.config import WRITTEN_ANSWER, IsvqaConfig
from isvqa_hf.modeling.inputs import EncodedSets, Questions, Visuals
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.vision.extractors.named import MAIN

SUMMARY = "summary"
EXTRACTOR_OF = {READER: MAIN, PATCH_RIDGE: MAIN, PHOTO_RIDGE: SUMMARY, BLIP: "blip"}
"""The name of the extractor that each part reads."""

_OTHER_ANSWERS = -8.0  # Their logit in training, where label smoothing gives them a little.
_FEWEST_EPOCHS, _MOST_EPOCHS, _SET_PASSES = 5, 30, 10_000
# Without amounts, the reader learns about as much in half of the epochs at twice the rate.
_LEARNING_RATE, _QUICK_FACTOR, _FEWEST_SET_PASSES = 3e-3, 2, 1200
_MOST_QUESTIONS_PER_SET = 8
_STANDARDISING_SETS = 64


class _QuestionVectors(nn.Embedding):
    """One vector for each question's own opening token, and one for all other tokens."""

    def __init__(self, settings: BlendSettings, width: int) -> None:
        super().__init__(1 + len(settings.answer_ids), width)
        self.first = settings.first_question_token

    def numbers(self, tokens: Tensor) -> Tensor:
        return (tokens - self.first + 1).clamp(0, self.num_embeddings - 1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.numbers(input))


class _Logits(nn.Module):
    """The joint vector ends with them, since only the backbone knows each question's answers."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, joint: Tensor) -> Tensor:
        return joint[:, -self.count :]


@register_backbone
class BlendBackbone(Backbone):
    """In training it is the reader alone. Otherwise the mixer weighs what each part says."""

    name = "blend"
    Settings = BlendSettings
    preset: ClassVar[dict[str, Any]] = {"hidden_size": 128, "hidden_dropout_prob": 0.3}
    unused_settings = ("language_layers", "answer_dropout_prob", "lora_rank")
    adds_counts = learns_checklist = True

    blip_weights: str | None = None
    """Until it is fitted, the published BLIP that it may take in."""

    is_fitted = False
    first_tokens: Tensor

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        settings, self.config = self.settings, config
        self.table = table = QuestionTable(settings, config.answers)
        self.embeddings = nn.ModuleDict({"words": _QuestionVectors(settings, config.hidden_size)})
        self.reader = PatchReader(config, settings, table) if READER in settings.parts else None
        size, words = config.region_feature_size, settings.vocabulary_sizes
        self.visual_words = VisualWords(words, size) if self.reader and words else None
        sizes = {PATCH_RIDGE: (size, sum(words)), PHOTO_RIDGE: (settings.summary_size, 0)}
        self.ridges: Any = nn.ModuleDict(
            {part: Ridge(table, *own) for part, own in sizes.items() if part in settings.parts}
        )
        self.blip: Any = None
        if settings.blip:
            self.blip = BlipBackbone(IsvqaConfig(**settings.blip, id2label={0: WRITTEN_ANSWER}))
        self.register_buffer("first_tokens", torch.zeros(len(config.answers), dtype=torch.long))
        self.mixer = Mixer(table)
        self.width = 2 * config.hidden_size + len(config.answers)

    @property
    def part_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(sorted({EXTRACTOR_OF[part] for part in self.settings.parts} - {MAIN}))

    def hold(self, blip: Any, first_tokens: list[int]) -> None:
        """Take in an untuned BLIP model, and the token with which it would begin each answer."""
        self.blip = blip.backbone.requires_grad_(False)
        self.first_tokens.copy_(torch.tensor(first_tokens))
        self._change(parts=[*self.settings.parts, BLIP], blip=blip.config.settings)

    def keep(self, parts: list[str], region_feature_size: int) -> None:
        """End the fit, and let go of the other parts."""
        self.is_fitted, self.config.region_feature_size = True, region_feature_size
        if READER not in parts:
            self.reader = self.visual_words = None
        self.blip = self.blip if BLIP in parts else None
        for part in self.ridges.keys() - set(parts):
            del self.ridges[part]
        self._change(parts=list(parts), blip=self.settings.blip if self.blip else None)

    def _change(self, **settings: Any) -> None:
        self.config.update(settings)
        self.settings = self.config.settings_of(BlendSettings)

    @staticmethod
    def default_learning_rate(config: IsvqaConfig) -> float:
        return _LEARNING_RATE * (_QUICK_FACTOR if all(config.answer_ids) else 1)

    @staticmethod
    def default_epochs(config: IsvqaConfig, questions: int) -> float | None:
        sets = questions / max(len(config.answer_ids), 1)
        epochs = min(max(_SET_PASSES / sets, _FEWEST_EPOCHS), _MOST_EPOCHS)
        if all(config.answer_ids):
            epochs = min(epochs, max(_MOST_EPOCHS / _QUICK_FACTOR, _FEWEST_SET_PASSES / sets))
        return math.ceil(epochs)

    @staticmethod
    def questions_per_set(config: IsvqaConfig) -> int:
        return min(max(len(config.answer_ids), 1), _MOST_QUESTIONS_PER_SET)

    def new_head(self, config: IsvqaConfig) -> nn.Module:
        return _Logits(len(config.answers))

    @torch.no_grad()
    def start(self, model: Any, data: TrainingData) -> None:
        sets = list(data.rows_by_set)
        sample = sets[:: math.ceil(len(sets) / _STANDARDISING_SETS)]
        visuals = (Visuals.of([data.regions(keys)]) for keys in sample)
        patches = torch.cat([own.features[is_patch(own)][::7].float() for own in visuals])
        (reader := cast(PatchReader, self.reader)).standardise(patches)
        if self.visual_words:
            patches = reader.standardised(patches.to(model.device))
            self.visual_words.fit(patches.cpu())
            reader.start_from(self.visual_words.centres, patches)

    def frozen_reader(self) -> FrozenReader | None:
        if not (reader := self.blip and self.blip.frozen_reader(EXTRACTOR_OF[BLIP])):
            return None
        read = reader.read
        return reader._replace(read=lambda v, sets, asked: read(v, sets, self._for_blip(asked)))

    def _for_blip(self, questions: Questions) -> Questions:
        opening = torch.full_like(questions.input_ids[:, :1], self.blip.settings.question_token_id)
        return questions._replace(input_ids=torch.cat([opening, questions.input_ids[:, 1:]], dim=1))

    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        states = self.reader.encode_sets(visuals) if self.reader else visuals.features
        held = {BLIP: self.blip.encode_sets(visuals.parts[EXTRACTOR_OF[BLIP]])} if self.blip else {}
        return EncodedSets(states, visuals.mask, visuals, parts=held)

    def summaries(self, visuals: Visuals, part: str) -> Summaries:
        own, settings = visuals.parts.get(EXTRACTOR_OF[part], visuals), self.settings
        with torch.autocast(own.mask.device.type, enabled=False):
            areas = None
            if self.reader and self.visual_words and part == PATCH_RIDGE:
                areas = self.visual_words(self.reader.standardised(own.features), own)
            return Summaries.of(own, settings.own_cameras, settings.summary_counts[part], areas)

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        table, first = self.table, questions.input_ids[:, 0]
        numbers = cast(_QuestionVectors, self.words).numbers(first)
        sets = torch.arange(first.shape[0], device=first.device) if set_index is None else set_index
        asked = self.words(first)
        scores, state = {}, torch.cat([asked, asked], dim=1).float()
        output = BackboneOutput(state, asked, pointing=table.points[numbers])
        if self.blip and not self.training:
            scores[BLIP], told = self._ask_blip(encoded, sets, numbers, questions)
            output = output._replace(write=told.write, rate=told.rate)
        # Sums of hundreds of small amounts, and close answers, need all of fp32's digits.
        with torch.autocast(first.device.type, enabled=False):
            if self.reader:
                read = self.reader(table, encoded, sets, numbers, self.words.weight)
                scores[READER], state = read.scores, read.state
                attention = read.attention * (numbers > 0).unsqueeze(1)
                output = output._replace(
                    attention=lambda: attention,
                    total=table.to_amounts(read.scores[:, 0], numbers),
                    misses=partial(table.misses, numbers, read.scores[:, 0]),
                )
            if self.training:
                logits = table.spread(numbers, scores[READER], _OTHER_ANSWERS)
                return output._replace(joint=torch.cat([state, logits], 1))
            for part, ridge in self.ridges.items():
                scores[part] = ridge(table, self.summaries(encoded.visuals, part), sets, numbers)
            nothing = torch.zeros_like(next(iter(scores.values())))
            every = torch.stack([scores.get(part, nothing) for part in PARTS], dim=1)
            logits, verdicts = self.mixer(table, every, numbers, self.settings.rare_answer_boost)
        return output._replace(
            joint=torch.cat([state, logits], 1), verdicts=verdicts, part_scores=every
        )

    def _ask_blip(
        self, encoded: EncodedSets, sets: Tensor, numbers: Tensor, questions: Questions
    ) -> tuple[Tensor, BackboneOutput]:
        """Its logit for an answer's first token, its pointer to a photo, and its sum of counts."""
        table, visuals = self.table, encoded.visuals.parts[EXTRACTOR_OF[BLIP]]
        own = encoded.parts.get(BLIP) or self.blip.encode_sets(visuals)
        told = self.blip(own, sets, self._for_blip(questions))
        with torch.autocast(sets.device.type, enabled=False):
            joint = Joint(*told.joint.float().split(self.blip.pooling.widths, dim=1))
            logits = self.blip.decoder.logits_of(self.first_tokens, joint.reading.chunk(2, 1)[1])
            logits = logits.gather(1, table.answers[numbers])
            logits = table.pointed(numbers, logits, (joint.pointer + 1e-9).log())
            return table.scores(numbers, logits, table.to_roots(joint.total[:, 0], numbers)), told
