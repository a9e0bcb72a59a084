"""A blend's settings, and the table of its questions that all of its parts share.

Every part gives a question a row of scores. They are the log probabilities of that question's own
answers, or for an amount one number: its root, on which errors of all sizes are about alike.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.kinds import TEXT, Kind, amount_of, amount_text, question_key
from isvqa_hf.modeling.config import WRITTEN_ANSWER
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key, parse_count
from isvqa_hf.utils.flags import flag

READER, PATCH_RIDGE, PHOTO_RIDGE, BLIP = PARTS = ("reader", "patch_ridge", "photo_ridge", "blip")
NEVER = -1e4  # A log probability. Minus infinity would make gradients NaN.
ROOT_OFFSET = 0.25  # In mean amounts. The root is too steep at zero.
_MOST_CAMERAS = 8  # Of a fixed rig. In a larger set, no camera gets a regression of its own.
_MOST_DECIMALS = 6
_NO_SCALE = [0.0, 1.0, 1.0, 1.0]


@dataclass(frozen=True)
class BlendSettings:
    rare_answer_boost: float = flag(
        0.5,
        "How far rare answers are favoured: 0 gives the best accuracy, and 1 catches each answer "
        "equally often.",
        minimum=0,
    )
    parts: list[str] = field(default_factory=lambda: [READER, PATCH_RIDGE])
    answer_ids: list[list[int]] = field(default_factory=list)  # By question. An amount has none.
    # By question: an amount's origin, its mean above that, its step, and its roots' deviation.
    amount_scales: list[list[float]] = field(default_factory=list)
    first_question_token: int = 0  # Each question opens with a token of its own, from this one on.
    camera_count: int = 1
    photos_per_set: float = 1.0
    patches_per_photo: int = 1
    summary_size: int = 0
    summary_counts: dict[str, int] = field(default_factory=dict)  # By part: the layers summarised.
    vocabulary_sizes: list[int] = field(default_factory=list)  # Of the visual words.
    blip: dict[str, Any] | None = None  # The settings of the BLIP that it holds.

    @property
    def own_cameras(self) -> int:
        """The number of cameras that a regression may single out."""
        return self.camera_count if 1 < self.camera_count <= _MOST_CAMERAS else 0


class Plan(NamedTuple):
    """What a table of labels decides."""

    numbers: dict[str, int]  # By `question_key`, from 1.
    answers: list[str]  # Of all questions. The last stands for one that is worked out or written.
    settings: dict[str, Any]

    @classmethod
    def of(cls, examples: Sequence[Example], checklist: Checklist) -> Self:
        kinds = {question_key(own): checklist.kind_of(own) for own in checklist.questions}
        labels = defaultdict(list)
        for example in examples:
            labels[question_key(example.question)].append(example.agreed_answer or "")
        answers: dict[str, tuple[int, str]] = {}
        answer_ids, scales = [], []
        for key, kind in kinds.items():
            is_amount = kind.name == "amount"
            own = () if is_amount else kind.answers or filter(None, labels[key])
            ids = (answers.setdefault(answer_key(a), (len(answers), a))[0] for a in own)
            answer_ids.append(list(dict.fromkeys(ids)))
            scales.append(_scale_of(labels[key], kind) if is_amount else _NO_SCALE)
        sets = {example.images: example.image_count for example in examples}
        settings = {
            "answer_ids": answer_ids,
            "amount_scales": scales,
            "camera_count": max(map(len, sets)),
            "photos_per_set": sum(sets.values()) / len(sets),
        }
        numbers = {key: number for number, key in enumerate(kinds, start=1)}
        return cls(numbers, [*(answer for _, answer in answers.values()), WRITTEN_ANSWER], settings)


def _scale_of(labels: Sequence[str], kind: Kind) -> list[float]:
    found = [own for label in labels if (own := amount_of(label, kind.unit)) is not None] or [1.0]
    decimals = max(len(amount_text(amount).partition(".")[2]) for amount in found)
    origin = min(found) - (max(found) - min(found)) if min(found) < 0 else 0.0
    mean = fmean(found) - origin or 1.0
    deviation = pstdev(math.sqrt((amount - origin) / mean + ROOT_OFFSET) for amount in found)
    return [origin, mean, 10.0 ** -min(decimals, _MOST_DECIMALS), deviation or 1.0]


class Labels(NamedTuple):
    """One item for each labelled question."""

    numbers: Tensor  # Of the question, from 1.
    targets: Tensor  # The answer's place among the question's own, or the amount's root.
    sets: Tensor
    folds: Tensor

    def take(self, rows: Tensor) -> "Labels":
        return Labels(*(own[rows] for own in self))


class QuestionTable(nn.Module):
    """By a question's number. Number 0 stands for every question outside the checklist."""

    answers: Tensor  # [questions, most answers], their ids, padded with that of the written one
    is_slot: Tensor  # False on that padding.
    slots: Tensor  # A number for each pair of a question and an answer, by which weights are kept.
    is_amount: Tensor
    points: Tensor  # Whether each answer is a photo's number.
    cameras: Tensor  # The photo that an answer then names, from 0.
    scales: Tensor

    def __init__(self, settings: BlendSettings, answers: Sequence[str]) -> None:
        super().__init__()
        self.answer_count = len(answers)
        rows = [own or [len(answers) - 1] for own in ([], *settings.answer_ids)]
        width, self.slot_count = max(map(len, rows)), sum(map(len, rows))
        padded = [own + [len(answers) - 1] * (width - len(own)) for own in rows]
        cameras = [[(parse_count(answers[n]) or 0) - 1 for n in own] for own in padded]
        points = [
            settings.camera_count > 1 and all(0 <= n < settings.camera_count for n in c[: len(own)])
            for c, own in zip(cameras, rows, strict=True)
        ]
        is_slot = torch.arange(width) < torch.tensor([[len(own)] for own in rows])
        buffers = {
            "answers": torch.tensor(padded),
            "is_slot": is_slot,
            "slots": is_slot.flatten().cumsum(0).view_as(is_slot) - 1,
            "is_amount": torch.tensor([False, *(not own for own in settings.answer_ids)]),
            "points": torch.tensor(points),
            "cameras": torch.tensor(cameras).clamp(0, settings.camera_count - 1),
            "scales": torch.tensor([_NO_SCALE, *settings.amount_scales]),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def __len__(self) -> int:
        return len(self.answers)

    def targets_of(
        self, examples: Sequence[Example], numbers: Tensor, answers: Sequence[str]
    ) -> Tensor:
        """`Labels.targets` for examples that have their kinds. NaN is no usable label."""
        places = [
            {answer_key(answers[index]): place for place, index in enumerate(own)}
            for own in self.answers.tolist()
        ]
        found = []
        for example, number in zip(examples, numbers.tolist(), strict=True):
            kind = example.kind or TEXT
            label = kind.spelling_of(example.agreed_answer or "") or ""
            own = (
                amount_of(label) if kind.name == "amount" else places[number].get(answer_key(label))
            )
            found.append(torch.nan if own is None else own)
        targets = torch.tensor(found, dtype=torch.float32)
        return self.to_roots(targets, numbers).where(self.is_amount[numbers], targets)

    def misses(self, numbers: Tensor, roots: Tensor, amounts: Tensor) -> Tensor:
        """In deviations of each question's labels. Zero where no amount is asked for."""
        gaps = (roots - self.to_roots(amounts, numbers)) / self.scales[numbers, 3]
        return gaps * self.is_amount[numbers]

    def to_roots(self, amounts: Tensor, numbers: Tensor) -> Tensor:
        origin, mean = self.scales[numbers, :2].unbind(-1)
        return (((amounts - origin) / mean).clamp(min=0) + ROOT_OFFSET).sqrt()

    def to_amounts(self, roots: Tensor, numbers: Tensor) -> Tensor:
        origin, mean = self.scales[numbers, :2].unbind(-1)
        return origin + mean * (roots.relu().square() - ROOT_OFFSET).relu()

    def scores(self, numbers: Tensor, logits: Tensor, roots: Tensor) -> Tensor:
        """A part's rows, from its logits for each question's answers and its root for each."""
        chances = logits.masked_fill(~self.is_slot[numbers], NEVER).log_softmax(1)
        return roots.unsqueeze(1).where(self.is_amount[numbers].unsqueeze(1), chances)

    def pointed(self, numbers: Tensor, logits: Tensor, by_camera: Tensor) -> Tensor:
        """`logits`, or where the answers are photos' numbers, those photos' own."""
        named = by_camera.gather(1, self.cameras[numbers])
        return named.where(self.points[numbers].unsqueeze(1), logits)

    def spread(self, numbers: Tensor, scores: Tensor, floor: float) -> Tensor:
        """[questions, all answers]. Another question's answer gets `floor`."""
        scores = scores.masked_fill(self.is_amount[numbers].unsqueeze(1), 0.0)
        places = self.answers[numbers].where(self.is_slot[numbers], self.answer_count)
        table = scores.new_full((scores.shape[0], self.answer_count + 1), floor)
        return table.scatter(1, places, scores)[:, :-1]
