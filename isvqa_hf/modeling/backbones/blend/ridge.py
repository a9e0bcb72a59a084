"""Ridge regression on summaries of a set's photos, fitted in closed form for each question."""

from collections import defaultdict
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from isvqa_hf.modeling.backbones.blend.discriminant import Discriminant, held_out_logits
from isvqa_hf.modeling.backbones.blend.summaries import Summaries
from isvqa_hf.modeling.backbones.blend.table import Labels, QuestionTable
from isvqa_hf.vision.extractors.patches import SUMMARY_ROWS

_PENALTIES = [10 ** (exponent / 2) for exponent in range(-6, 4)]
# An amount is regressed as it is, as its root or nearly as its logarithm, and for the set or for
# each photo. The first of equals wins, so the simpler forms come first.
_POWERS, _PER_PHOTO = [1.0, 0.5, 0.05] * 2, [0.0] * 3 + [1.0] * 3
_LARGEST_AMOUNT = 100  # In mean amounts. A logarithm's inverse can run away on an odd photo.
_LEAST_CHANCE = 0.05  # A regression's output can be below zero.
_AREAS_WEIGHT = 2  # Their variance in all, where that of a summary is one.
_LEAST_AREA_CHANGE = 0.01  # Or rounding errors would be blown up where no area changes.
_HANDICAP = 1.05  # Among several layers and cameras, one is a little better by chance.
# The discriminant gains from about fifty labels on, and the plain outputs are safer below that.
_SEVERAL, _PLAIN_SHARE, _DISCRIMINANT_SHARE = 3, 0.5, 0.35
# Principal components bound the cost of a fit. With fewer sets than components, it is exact.
_MOST_COMPONENTS, _MOST_LANDMARKS = 512, 1024


class Ridge(nn.Module):
    weight: Tensor  # [2, slots, size]: for the regression's outputs, and their discriminant's
    bias: Tensor
    view: Tensor  # By question: which of `Summaries.vectors` it reads.
    power: Tensor
    per_photo: Tensor  # 1 where the photos' amounts add up.

    def __init__(self, table: QuestionTable, feature_size: int, areas: int = 0) -> None:
        super().__init__()
        self.areas, size = areas, SUMMARY_ROWS * feature_size + areas
        self.register_buffer("weight", torch.zeros(2, table.slot_count, size))
        self.register_buffer("bias", torch.zeros(2, table.slot_count))
        self.register_buffer("view", torch.zeros(len(table), dtype=torch.long))
        self.register_buffer("power", torch.ones(len(table)))
        self.register_buffer("per_photo", torch.zeros(len(table)))

    def forward(
        self, table: QuestionTable, summaries: Summaries, sets: Tensor, numbers: Tensor
    ) -> Tensor:
        vectors = summaries.vectors[sets, self.view[numbers]]
        outputs = vectors @ self.weight.mT + self.bias.unsqueeze(1)
        outputs = outputs.gather(2, table.slots[numbers].expand(2, -1, -1))
        return self._scores(table, outputs, summaries.photos[sets], numbers)

    def _scores(
        self, table: QuestionTable, outputs: Tensor, photos: Tensor, numbers: Tensor
    ) -> Tensor:
        plain, discriminated = outputs.unbind(0)
        roots = _to_roots(plain[:, 0], photos, self.power[numbers], self.per_photo[numbers])
        logits = (plain.relu() + _LEAST_CHANCE).log()
        both = _PLAIN_SHARE * logits + _DISCRIMINANT_SHARE * discriminated
        has_several = table.is_slot[numbers].sum(1, keepdim=True) >= _SEVERAL
        return table.scores(numbers, both.where(has_several, logits), roots)

    @torch.no_grad()
    def fit(self, table: QuestionTable, summaries: Summaries, labels: Labels) -> Tensor:
        """Set the weights, and give each label's scores from a fit that did not see its fold.

        Those scores also choose each question's penalty, its view and the form of its amount.
        """
        outputs = torch.zeros(2, len(labels.sets), table.slots.shape[1])
        photos, least = summaries.photos[labels.sets], [torch.inf] * len(table)
        for view, vectors in enumerate(summaries.vectors.unbind(1)):
            components = _Components.of(vectors.float(), self.areas)
            for questions in _labelled_alike(labels):
                first = labels.take(next(iter(questions.values())))
                fits = _Fits(components.of_sets[first.sets], first.folds)
                for number, rows in questions.items():
                    best = _best_fit(fits, table, labels.take(rows), photos[rows])
                    if (error := best.error * (_HANDICAP if view else 1)) < least[number]:
                        least[number], self.view[number] = error, view
                        self.power[number] = _POWERS[best.form]
                        self.per_photo[number] = _PER_PHOTO[best.form]
                        found, weight, bias = (own.float() for own in _solved(fits, best))
                        slots = table.slots[number, : bias.shape[1]]
                        self.weight[:, slots] = weight.mT @ components.basis
                        self.bias[:, slots] = bias - self.weight[:, slots] @ components.mean
                        outputs[:, rows, : len(slots)] = found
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
    def of(cls, vectors: Tensor, areas: int) -> Self:
        """The last `areas` columns keep their proportions, and share `_AREAS_WEIGHT`."""
        mean, width = vectors.mean(0), vectors.shape[1] - areas
        deviation, of_areas = vectors.std(0, correction=0).split([width, areas])
        scale = (deviation + 1e-3 * deviation.mean() + 1e-12) * width**0.5
        area_scale = of_areas.norm().clamp(min=_LEAST_AREA_CHANGE) / _AREAS_WEIGHT**0.5
        scale = torch.cat([scale, area_scale.expand(areas)])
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


class _Choice(NamedTuple):
    error: float
    penalty: float
    form: int
    targets: Tensor  # [rows, columns]
    held_out: Tensor


def _best_fit(fits: _Fits, table: QuestionTable, labels: Labels, photos: Tensor) -> _Choice:
    """For one question."""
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
    return _Choice(float(errors.min()), _PENALTIES[penalty], form, targets, found[penalty])


def _solved(fits: _Fits, best: _Choice) -> list[Tensor]:
    """The held-out outputs, the weight and the bias, each with its discriminant's behind it."""
    plain = best.held_out, *fits.solve(best.targets, best.penalty)
    others = list(map(torch.zeros_like, plain))
    if best.targets.shape[1] >= _SEVERAL:
        whole, (found, weight, bias) = Discriminant.of(best.held_out, best.targets), plain
        held_out = held_out_logits(found, best.targets, fits.held)
        others = [held_out, weight @ whole.matrix, whole.logits(bias)]
    return [torch.stack(pair) for pair in zip(plain, others, strict=True)]
