"""Ridge regression on summaries of a set's photos, fitted in closed form for each question."""

from collections import defaultdict
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from isvqa_hf.limits import MAX_IMAGES_PER_SET
from isvqa_hf.modeling.backbones.blend.table import Labels, QuestionTable
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.vision.extractors.patches import SUMMARY_ROWS

_PENALTIES = [10 ** (exponent / 2) for exponent in range(-6, 4)]
# An amount is regressed as it is, as its root or nearly as its logarithm, and for the set or for
# each photo. The first of equals wins, so the simpler forms come first.
_POWERS, _PER_PHOTO = [1.0, 0.5, 0.05] * 2, [0.0] * 3 + [1.0] * 3
_LARGEST_AMOUNT = 100  # In mean amounts. A logarithm's inverse can run away on an odd photo.
_LEAST_CHANCE = 0.05  # A regression's output can be below zero.
_CAMERA_HANDICAP = 1.1  # Among several cameras, one is a little better by chance.
# Principal components bound the cost of a fit. With fewer sets than components, it is exact.
_MOST_COMPONENTS, _MOST_LANDMARKS = 512, 1024


def is_summary(visuals: Visuals) -> Tensor:
    """[sets, regions]. A summary's regions are those that cover their whole photo."""
    return (visuals.boxes[..., 2:] - visuals.boxes[..., :2]).prod(-1) > 0.99


class Summaries(NamedTuple):
    vectors: Tensor  # [sets, 1 + cameras, size]: of the whole set, and then of each camera alone
    photos: Tensor  # [sets], how many each has

    @classmethod
    def of(cls, visuals: Visuals, cameras: int) -> Self:
        wanted, (sets, _, size) = is_summary(visuals), visuals.features.shape
        places = visuals.views * SUMMARY_ROWS + (wanted.cumsum(1) - 1) % SUMMARY_ROWS
        places = places.where(wanted, spare := MAX_IMAGES_PER_SET * SUMMARY_ROWS)
        numbers = torch.arange(1, wanted.shape[1] + 1, device=places.device).expand_as(places)
        found = places.new_zeros(sets, spare + 1).scatter(1, places, numbers)[:, :-1]
        rows = visuals.features.gather(1, (found - 1).relu().unsqueeze(2).expand(-1, -1, size))
        rows = rows.float().unflatten(1, (MAX_IMAGES_PER_SET, SUMMARY_ROWS))
        present = (found[:, ::SUMMARY_ROWS] > 0)[..., None, None]
        photos, first = present.sum(1).clamp(min=1), (rows * present).sum(1)
        rows = rows.where(present, (first / photos).unsqueeze(1))  # A mean moves no extreme.
        extremes = rows[:, :, -2:-1].amax(1), rows[:, :, -1:].amin(1)
        whole = torch.cat([first[:, :-2] / photos, *extremes], dim=1)
        vectors = torch.cat([whole.unsqueeze(1), rows[:, :cameras]], dim=1).flatten(2)
        return cls(vectors, photos.flatten())

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(torch.cat(own) for own in zip(*parts, strict=True)))


class Ridge(nn.Module):
    weight: Tensor  # [slots, size]
    bias: Tensor
    view: Tensor  # By question: which of `Summaries.vectors` it reads.
    power: Tensor
    per_photo: Tensor  # 1 where the photos' amounts add up.

    def __init__(self, table: QuestionTable, feature_size: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(table.slot_count, SUMMARY_ROWS * feature_size))
        self.register_buffer("bias", torch.zeros(table.slot_count))
        self.register_buffer("view", torch.zeros(len(table), dtype=torch.long))
        self.register_buffer("power", torch.ones(len(table)))
        self.register_buffer("per_photo", torch.zeros(len(table)))

    def forward(
        self, table: QuestionTable, summaries: Summaries, sets: Tensor, numbers: Tensor
    ) -> Tensor:
        vectors = summaries.vectors[sets, self.view[numbers]]
        outputs = nn.functional.linear(vectors, self.weight, self.bias)
        outputs, photos = outputs.gather(1, table.slots[numbers]), summaries.photos[sets]
        return self._scores(table, outputs, photos, numbers)

    def _scores(
        self, table: QuestionTable, outputs: Tensor, photos: Tensor, numbers: Tensor
    ) -> Tensor:
        roots = _to_roots(outputs[:, 0], photos, self.power[numbers], self.per_photo[numbers])
        return table.scores(numbers, (outputs.relu() + _LEAST_CHANCE).log(), roots)

    @torch.no_grad()
    def fit(self, table: QuestionTable, summaries: Summaries, labels: Labels) -> Tensor:
        """Set the weights, and give each label's scores from a fit that did not see its fold.

        Those scores also choose each question's penalty, its camera and the form of its amount.
        """
        outputs = torch.zeros(len(labels.sets), table.slots.shape[1])
        photos, least = summaries.photos[labels.sets], [torch.inf] * len(table)
        for view, vectors in enumerate(summaries.vectors.unbind(1)):
            components = _Components.of(vectors.float())
            for questions in _labelled_alike(labels):
                first = labels.take(next(iter(questions.values())))
                fits = _Fits(components.of_sets[first.sets], first.folds)
                for number, rows in questions.items():
                    own = labels.take(rows)
                    error, found, weight, bias, form = _best_fit(fits, table, own, photos[rows])
                    if (error := error * (_CAMERA_HANDICAP if view else 1)) < least[number]:
                        least[number], self.view[number] = error, view
                        self.power[number] = _POWERS[form]
                        self.per_photo[number] = _PER_PHOTO[form]
                        slots = table.slots[number, : len(bias)]
                        self.weight[slots] = weight.T.float() @ components.basis
                        self.bias[slots] = bias.float() - self.weight[slots] @ components.mean
                        outputs[rows, : len(bias)] = found.float()
        return self._scores(table, outputs, photos, labels.numbers)


def _to_roots(outputs: Tensor, photos: Tensor, power: Tensor, per_photo: Tensor) -> Tensor:
    """Undo Box and Cox's transform."""
    amounts = (1 + power * outputs).relu().pow(1 / power).clamp(max=_LARGEST_AMOUNT)
    return (amounts * photos**per_photo).sqrt()


def _labelled_alike(labels: Labels) -> list[dict[int, Tensor]]:
    """Each question's rows. Those that were asked about the same sets can share their algebra."""
    found: dict[tuple[int, ...], dict[int, Tensor]] = defaultdict(dict)
    for number in labels.numbers.unique().tolist():
        rows = (labels.numbers == number).nonzero()[:, 0]
        rows = rows[labels.sets[rows].argsort(stable=True)]
        found[tuple(labels.sets[rows].tolist())][number] = rows
    return list(found.values())


class _Components(NamedTuple):
    mean: Tensor
    basis: Tensor  # [components, size], for vectors less their mean
    of_sets: Tensor  # [sets, components]

    @classmethod
    def of(cls, vectors: Tensor) -> Self:
        mean, deviation = vectors.mean(0), vectors.std(0, correction=0)
        scale = (deviation + 1e-3 * deviation.mean() + 1e-12) * vectors.shape[1] ** 0.5
        standard = (vectors - mean) / scale
        landmarks = standard[:: -(-len(vectors) // _MOST_LANDMARKS)].double()
        values, directions = torch.linalg.eigh(landmarks @ landmarks.T)
        values, directions = values[-_MOST_COMPONENTS:], directions[:, -_MOST_COMPONENTS:]
        lengths = values.where(values > 1e-9, torch.inf).sqrt()
        basis = ((directions / lengths).T @ landmarks).float()
        return cls(mean, basis / scale, (standard @ basis.T).double())


class _Fits:
    """One eigendecomposition for each fold serves every penalty and every target."""

    def __init__(self, inputs: Tensor, folds: Tensor) -> None:
        self.inputs = inputs
        self.held = [folds == fold for fold in folds.unique()]
        # A question that only one fold has cannot be cross-validated, and gets its mean.
        self.parts = [self._decomposed(~held) for held in self.held if not held.all()]
        self.whole = self._decomposed(torch.ones_like(folds, dtype=torch.bool))

    def _decomposed(self, rows: Tensor) -> tuple[Tensor, ...]:
        centred = self.inputs - (mean := self.inputs[rows].mean(0))
        values, directions = torch.linalg.eigh(centred[rows].T @ centred[rows])
        return rows, mean, values, directions, centred @ directions

    def held_out(self, targets: Tensor) -> Tensor:
        """[penalties, rows, columns]"""
        penalties = targets.new_tensor(_PENALTIES)[:, None, None]
        found = targets.mean(0).expand(len(_PENALTIES), *targets.shape).clone()
        for rows, _, values, _, rotated in self.parts:
            weights = (rotated[rows].T @ targets[rows]) / (values.unsqueeze(1) + penalties)
            found[:, ~rows] = rotated[~rows] @ weights + targets[rows].mean(0)
        return found

    def solve(self, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        _, mean, values, directions, rotated = self.whole
        weight = directions @ ((rotated.T @ targets) / (values.unsqueeze(1) + penalty))
        return weight, targets.mean(0) - mean @ weight


def _best_fit(
    fits: _Fits, table: QuestionTable, labels: Labels, photos: Tensor
) -> tuple[float, Tensor, Tensor, Tensor, int]:
    """For one question: the held-out error and outputs, the weight and bias, and the form."""
    number, roots = int(labels.numbers[0]), labels.targets.double().unsqueeze(1)
    if table.is_amount[number]:
        forms = len(_POWERS) // (1 if photos.min() < photos.max() else 2)
        power, per_photo = roots.new_tensor([_POWERS, _PER_PHOTO])[:, :forms]
        targets = ((roots.square() / photos.unsqueeze(1) ** per_photo) ** power - 1) / power
        found = fits.held_out(targets)
        errors = (_to_roots(found, photos.unsqueeze(1), power, per_photo) - roots).abs().sum(1)
        penalty, form = divmod(int(errors.argmin()), forms)
        targets, found = targets[:, [form]], found[..., [form]]
    else:
        count = int(table.is_slot[number].sum())
        targets = nn.functional.one_hot(labels.targets.long(), count).double()
        found = fits.held_out(targets)
        errors = (found - targets).square().sum((1, 2))
        penalty, form = int(errors.argmin()), 0
    return float(errors.min()), found[penalty], *fits.solve(targets, _PENALTIES[penalty]), form
