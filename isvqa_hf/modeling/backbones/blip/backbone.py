"""BLIP's question encoder and answer decoder, over the stored tokens of its vision tower."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedTokenizerBase

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.base import Backbone, BackboneOutput, register_backbone
from isvqa_hf.modeling.backbones.blip import layers
from isvqa_hf.modeling.backbones.blip.extractor import OBJECT_COLUMNS, BlipPatchExtractor
from isvqa_hf.modeling.backbones.blip.layers import Groups
from isvqa_hf.modeling.backbones.blip.objects import Found, NamedObjects
from isvqa_hf.modeling.backbones.blip.readings import FrozenStates, Pairs, Photos, Readings
from isvqa_hf.modeling.backbones.blip.sets import Cues, SetHead, TokenHead
from isvqa_hf.modeling.backbones.blip.weights import (
    DEFAULT_WEIGHTS,
    BlipSettings,
    first_tokens,
    read_blip,
)
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import Written, write_greedily
from isvqa_hf.modeling.inputs import EncodedSets, QuestionFormat, Questions, Visuals
from isvqa_hf.modeling.layers import Packing, WordEmbeddings, masked_mean, unit_scale
from isvqa_hf.modeling.loading.weights import PretrainedWeights
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.records import Example, RegionSet
from isvqa_hf.vision.naming import LabelMatcher

_LORA_RANK, _LORA_FROM_QUESTIONS, _LORA_BELOW_PHOTOS = 16, 1500, 2
_MOST_WRITTEN = 20
_FEWEST_EPOCHS, _MOST_EPOCHS, _LORA_QUESTION_PASSES = 2, 10, 10_000
_FIRST_SCALE = 0.6  # On new data BLIP is too sure, and adapters have better things to learn.
_MOST_KEPT_NUMBERS = 2**29  # Of photos' keys and values in a training step: 2 GB.


@register_backbone
class BlipBackbone(Backbone):
    """Asks the question of each photo alone, as BLIP was trained, and combines the readings."""

    name = "blip"
    Settings = BlipSettings
    preset: ClassVar[dict[str, Any]] = {"answer_dropout_prob": 0.3}
    model_types = ("blip",)
    default_weights = DEFAULT_WEIGHTS
    extractor = BlipPatchExtractor
    # Adapting a photo's keys or values would add a backward pass over all of its tokens.
    lora_targets = ("query", ".attention.value", "output")
    always_trained = ("pooling", "objects")
    seen_coco = "BLIP was trained on VQA v2 and Visual Genome, whose photos are COCO's."
    answers_untuned = writes_when_tuned = scores_text = adds_counts = True

    first_tokens: Tensor

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        self.embeddings = WordEmbeddings(config)
        self.layers: Any = nn.ModuleList(
            layers.CrossAttentionLayer(config) for _ in range(config.language_layers)
        )
        self.decoder: Any = layers.AnswerDecoder(config, self.settings.decoder_layers)
        has_objects = bool(self.settings.object_label_count)
        if has_objects and getattr(config, "count_aware_placement", None) == "before":
            raise IsvqaError("With a detector, BLIP needs --count_aware_placement after.")
        self.objects = NamedObjects(config, self.settings) if has_objects else None
        self.pooling = SetHead(config, has_objects)
        self.width, self.is_frozen = sum(self.pooling.widths), self.settings.head_only
        known = len(config.answers) - config.writes_answers
        self.register_buffer("first_tokens", torch.zeros(known, dtype=torch.long))
        self._kept_states: FrozenStates | None = None

    @classmethod
    def read_weights(cls, name: str, config: Any) -> PretrainedWeights:
        weights = read_blip(name)
        weights.settings |= cls.preset
        return weights

    @classmethod
    def head_tensors(cls, name: str, answers: list[str]) -> dict[str, Tensor]:
        return first_tokens(name, answers)

    @classmethod
    def settings_for(
        cls, chosen: dict[str, Any], examples: Sequence[Example], extractor: Any
    ) -> dict[str, Any]:
        """Adapters take minutes where the head takes seconds, and as long again for each photo."""
        if chosen.get("head_only") and chosen.get("lora_rank"):
            raise IsvqaError("--head_only trains no adapters. Leave it or --lora_rank out.")
        readings = sum(example.image_count for example in examples)
        wants_adapters = _LORA_FROM_QUESTIONS <= len(examples) > readings / _LORA_BELOW_PHOTOS
        head_only = chosen.get("head_only", "lora_rank" not in chosen and not wants_adapters)
        return {
            "head_only": head_only,
            "lora_rank": 0 if head_only else _LORA_RANK,
            "tokens_per_image": extractor.regions_per_photo,
            "object_label_count": len(extractor.object_names),
            "object_name_count": len(LabelMatcher(extractor.object_names).names),
        } | chosen

    @staticmethod
    def default_learning_rate(config: IsvqaConfig) -> float:
        return 5e-5 if config.head_only else 1e-4 if config.lora_rank else 2e-5

    @staticmethod
    def default_epochs(config: IsvqaConfig, questions: int) -> float | None:
        if config.head_only:
            return _MOST_EPOCHS
        return min(max(math.ceil(_LORA_QUESTION_PASSES / questions), _FEWEST_EPOCHS), _MOST_EPOCHS)

    @staticmethod
    def questions_per_set(config: IsvqaConfig) -> int:
        return 8

    def question_format(self, tokenizer: PreTrainedTokenizerBase) -> QuestionFormat:
        return QuestionFormat([self.settings.question_token_id], [tokenizer.sep_token_id])

    def new_head(self, config: IsvqaConfig) -> nn.Module:
        return TokenHead(config, self)

    @torch.no_grad()
    def start(self, model: Any, data: TrainingData) -> None:
        """Answers that begin with one token share its probability by their training counts."""
        found = Counter(answer for row in data.answer_ids for answer in row)
        tokens = self.first_tokens
        counts = (
            torch.tensor([found[n] or 0.5 for n in range(len(tokens))]).float().to(tokens.device)
        )
        totals = counts.new_zeros(data.config.vocab_size).index_add(0, tokens, counts)
        model.head.classifier.bias[: len(tokens)] = (counts / totals[tokens]).log()
        if self.objects:
            self.objects.spell(data.object_names, data.tokenizer)
        if not self.is_frozen:
            model.head.set_scale(_FIRST_SCALE)

    def order_weights(self, head: Any) -> list[Tensor]:
        followed = head.classifier.weight[:, -self.pooling.views.num_embeddings :]
        return [self.pooling.cameras.weight, self.pooling.views.weight, followed]

    @property
    def keeps_states(self) -> bool:
        return self.is_frozen and not any(weights.requires_grad for weights in self._readers())

    @contextmanager
    def keeping_states(self, path: Path, precision: str) -> Iterator[None]:
        outer = self._kept_states
        with FrozenStates.open(path, self._readers(), precision) as self._kept_states:
            try:
                yield
            finally:
                self._kept_states = outer

    def stand_in(self, photo: RegionSet) -> RegionSet:
        """The first token, which sums up the photo, and the detector's objects."""
        is_object = photo.features[:, -OBJECT_COLUMNS] * bool(self.objects) > 0
        kept = [0, *is_object.nonzero()[0]]
        return RegionSet.of_photo(photo.features[kept], photo.boxes[kept])

    def _readers(self) -> Iterator[Tensor]:
        for part in (self.embeddings, self.layers, self.decoder):
            yield from part.parameters()

    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        """One set's keys and values are kept. A batch's are made layer by layer, to save memory."""
        memory: list[Tensor] = []
        states = visuals.features[..., :-OBJECT_COLUMNS] if self.objects else visuals.features
        if not (
            torch.is_grad_enabled()
            or torch.compiler.is_compiling()
            or self._kept_states is not None
        ):
            photos = Photos.of(visuals, self.settings.tokens_per_image)
            if len(visuals.mask) == 1:
                tokens = states[0, photos.places[0]]
                for layer in self.layers:
                    memory += layers.keys_and_values(layer.cross_attention, tokens)
        return EncodedSets(states, visuals.mask, visuals, tuple(memory))

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        if set_index is None:
            set_index = torch.arange(questions.mask.shape[0], device=questions.mask.device)
        photos = Photos.of(encoded.visuals, self.settings.tokens_per_image)
        pairs, present = Pairs.of(photos, set_index), photos.mask[set_index, :, 0]
        asked = Questions(*(part[pairs.questions] for part in questions))
        found = None
        if self.objects:
            named = self.objects.named_in(*questions)[pairs.questions]
            found, photos = self._detected(named, encoded.visuals, photos, pairs)
        kept, is_static = self._kept_states, torch.compiler.is_compiling()
        if kept is None or encoded.states.requires_grad or is_static:
            read = self._read(encoded, photos, pairs, asked)
        else:
            read = kept.recall(encoded, photos, pairs, asked, partial(self._read, encoded, photos))
        states = read.states

        def by_question(values: Tensor) -> Tensor:
            table = values.new_zeros(*present.shape, *values.shape[1:])
            return table.index_put((pairs.questions, pairs.slots), values)

        question = unit_scale(masked_mean(self.words(questions.input_ids), questions.mask))
        # Searching the whole vocabulary is wasted where nothing is combined.
        is_combined = is_static or present.shape[1] > 1 or found
        evidence = read.evidence() if is_combined else states.new_zeros(len(states))
        with torch.autocast(states.device.type, enabled=False):
            states = states.to(self.words.weight.dtype)
            tokens = self.first_tokens.new_tensor(self.settings.cue_token_ids)
            logits = self.decoder.logits_of(tokens, states.chunk(2, dim=1)[1])
            cues = Cues(*(by_question(own.to(states)) for own in Cues.of(evidence, logits, found)))
            views = photos.views[set_index]
            joint, best, shares, pointing = self.pooling(
                question, by_question(states), cues, views, present
            )

        def attention() -> Tensor:
            weights = shares.unsqueeze(2) * by_question(read.attention())
            regions = weights.new_zeros(len(weights), encoded.mask.shape[1])
            return regions.scatter_add(1, photos.places[set_index].flatten(1), weights.flatten(1))

        def best_pairs(rows: list[int]) -> Tensor:
            """It writes from the photo with the best evidence."""
            numbers = by_question(torch.arange(len(states), device=states.device))
            return numbers.gather(1, best.argmax(1, keepdim=True))[rows, 0]

        return BackboneOutput(
            torch.cat(joint, dim=1),
            question,
            attention=attention,
            write=lambda rows, count: self._write(read, asked.mask, best_pairs(rows), count),
            rate=lambda rows, answers: self._rate(read, asked.mask, best_pairs(rows), answers),
            shares=self.pooling.by_camera(shares, views),
            total=joint.total.squeeze(1),
            pointing=pointing,
        )

    def _detected(
        self, named: Tensor, visuals: Visuals, photos: Photos, pairs: Pairs
    ) -> tuple[Found, Photos]:
        """What the detector found for each pair, and the photos without its regions."""
        assert self.objects is not None
        objects = visuals.features[..., -OBJECT_COLUMNS:]
        own, mask = photos.tokens(objects, pairs.photos)
        boxes, _ = photos.tokens(visuals.boxes, pairs.photos)
        is_patch = (objects[..., 0] == 0).gather(1, photos.places.flatten(1)).view_as(photos.mask)
        is_patch[..., 0] = True  # A photo must keep one token, whatever a budget left of it.
        found = self.objects(named, own * mask.unsqueeze(-1), boxes)
        return found, photos._replace(mask=photos.mask & is_patch)

    def other_token_logits(self, states: Tensor) -> Tensor:
        """The decoder's logits for a first token, without those that begin a known answer."""
        with torch.no_grad():
            return self.decoder.token_logits(states).index_fill(1, self.first_tokens, -torch.inf)

    def _read(
        self, encoded: EncodedSets, photos: Photos, pairs: Pairs, asked: Questions
    ) -> Readings:
        words = Packing(asked.mask, always=True)
        own = Groups(words, asked.mask[:, None, None])
        numbers, by_photo = pairs.by_photo(asked.mask)
        tokens, readable = photos.tokens(encoded.states, numbers)
        readers = Groups(by_photo, readable[:, None, None])
        states = words.pack(self.embeddings(asked.input_ids))
        # For a batch of many photos, the backward pass computes their keys and values again.
        is_large = (
            not torch.compiler.is_compiling()
            and 2 * len(self.layers) * tokens.numel() > _MOST_KEPT_NUMBERS
        )

        def step(number: int, states: Tensor) -> tuple[Tensor, Tensor]:
            return self.layers[number](states, own, context(number), readers)

        def context(number: int) -> Any:
            kept = encoded.memory[2 * number : 2 * number + 2]
            return kept or layers.keys_and_values(self.layers[number].cross_attention, tokens)

        shown = (len(self.layers) - 1) // 3  # The layer whose attention is reported.
        for number in range(len(self.layers)):
            if is_large and torch.is_grad_enabled():
                states, asking = checkpoint(step, number, states, use_reentrant=False)
            else:
                states, asking = step(number, states)
            if number == shown:
                shown_states = asking

        def attention() -> Tensor:
            layer, (keys, _) = self.layers[shown].cross_attention, context(shown)
            weights = layers.attention_weights(layer, shown_states, keys, readers)
            return layers.singled_out(words.unpack(weights), asked.mask)

        question = [
            layers.keys_and_values(layer.cross_attention, states, words)
            for layer in self.decoder.layers
        ]
        opening = torch.full_like(asked.input_ids[:, :1], self.settings.answer_token_id)
        both = (
            masked_mean(words.unpack(states), asked.mask),
            self.decoder(opening, question, asked.mask),
        )
        return Readings(
            torch.cat(both, dim=1).float(),
            partial(self._evidence, both[1].detach()),
            lambda rows: [(keys[rows], values[rows]) for keys, values in question],
            attention,
        )

    def _evidence(self, states: Tensor) -> Tensor:
        """The log probability of a photo's best answer, leaving out such as "no" and "0"."""
        with torch.no_grad():
            logits = self.decoder.token_logits(states).float().log_softmax(1)
            absence = self.first_tokens.new_tensor(self.settings.absence_token_ids)
            return logits.index_fill(1, absence, -torch.inf).amax(1)

    def _write(
        self, read: Readings, mask: Tensor, pairs: Tensor, count: int
    ) -> list[list[Written]]:
        """Each of the best first tokens, continued greedily."""
        logits = self.other_token_logits(read.states[pairs].chunk(2, dim=1)[1]).float()
        chances, first = logits.softmax(1).topk(count := min(count, logits.shape[1], _MOST_WRITTEN))
        if len(self.first_tokens):  # The head has given the best of them its probability.
            chances = chances / chances[:, :1]
        rows = pairs.repeat_interleave(count)
        step = partial(self._next_logits, read.question(rows), mask[rows])
        written = write_greedily(
            first.flatten(), chances.flatten(), step, self.settings.end_token_id
        )
        return [written[start : start + count] for start in range(0, len(written), count)]

    def _rate(
        self, read: Readings, mask: Tensor, pairs: Tensor, answers: list[list[int]]
    ) -> Tensor:
        """On the scale of `_write`, where the best first token of no known answer has 1."""
        ended = [pairs.new_tensor([*ids, self.settings.end_token_id]) for ids in answers]
        tokens = nn.utils.rnn.pad_sequence(ended, batch_first=True, padding_value=-1)
        states = read.states[pairs].chunk(2, dim=1)[1]
        first = self.decoder.token_logits(states).float().gather(1, tokens[:, :1])[:, 0]
        total = first - self.other_token_logits(states).float().amax(1)
        question = read.question(pairs)
        for place in range(1, tokens.shape[1]):
            logits = self._next_logits(question, mask[pairs], tokens[:, :place].clamp(min=0))
            total -= nn.functional.cross_entropy(
                logits.float(), tokens[:, place], ignore_index=-1, reduction="none"
            )
        return total

    def _next_logits(self, question: Any, mask: Tensor, tokens: Tensor) -> Tensor:
        opened = nn.functional.pad(tokens, (1, 0), value=self.settings.answer_token_id)
        return self.decoder.token_logits(self.decoder(opened, question, mask))
