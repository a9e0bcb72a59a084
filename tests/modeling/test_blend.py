"""A blend's parts, each against numbers that were worked out another way."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.inference.decoding import checklist_answers
from isvqa_hf.modeling.backbones.blend import discriminant as discriminants
from isvqa_hf.modeling.backbones.blend import ridge as ridges
from isvqa_hf.modeling.backbones.blend.backbone import BlendBackbone
from isvqa_hf.modeling.backbones.blend.discriminant import Discriminant
from isvqa_hf.modeling.backbones.blend.mixer import Mixer
from isvqa_hf.modeling.backbones.blend.reader import PatchReader
from isvqa_hf.modeling.backbones.blend.ridge import Ridge
from isvqa_hf.modeling.backbones.blend.summaries import Summaries, VisualWords
from isvqa_hf.modeling.backbones.blend.table import (
    PARTS,
    BlendSettings,
    Labels,
    Plan,
    QuestionTable,
)
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.records import Example, RegionSet
from isvqa_hf.training.blending import BlendFit

ANSWERS = ["yes", "no", "<written>"]


def table_of(*answer_ids, scale=(0, 10, 1, 0.3), cameras=1):
    chosen = BlendSettings(
        answer_ids=list(answer_ids),
        amount_scales=[[*scale]] * len(answer_ids),
        camera_count=cameras,
    )
    return QuestionTable(chosen, ANSWERS)


def labels_of(targets):
    sets = torch.arange(len(targets))
    return Labels(torch.ones_like(sets), targets.float(), sets, sets % 5)


def summaries_of(vectors, photos=None):
    return Summaries(vectors, torch.ones(len(vectors)) if photos is None else photos)


@pytest.mark.parametrize("knows", [True, False])
def test_blip_reads_on_only_if_it_adds_to_the_others_on_its_sample(knows):
    torch.manual_seed(0)
    truths, fit = torch.randint(2, [60]), object.__new__(BlendFit)
    fit.table, fit.labels = table_of([0, 1]), labels_of(truths)
    logits = 0.5 * torch.randn(60, len(PARTS), 2)
    logits[torch.arange(60), PARTS.index("blip" if knows else "reader"), truths] += 3
    fit.scores = logits.log_softmax(2)
    assert fit._blip_adds(torch.arange(60), ["reader", "patch_ridge"]) == knows


def test_a_plan_gives_each_question_its_own_answers_and_scale():
    rows = [("a", "Is it ripe?", "Yes"), ("b", "Is it ripe?", "yes")]
    rows += [("a", "How heavy is it?", "1.5"), ("b", "How heavy is it?", "2.5")]
    examples = [Example("", question, (photo,), (answer,)) for photo, question, answer in rows]
    plan = Plan.of(examples, Checklist.of(examples))
    assert plan.answers == ANSWERS  # "no" has no label yet, and amounts are no classes.
    assert plan.settings["answer_ids"] == [[0, 1], []]
    deviation = (math.sqrt(1.25 + 0.25) - math.sqrt(0.75 + 0.25)) / 2
    assert plan.settings["amount_scales"][1] == pytest.approx([0, 2, 0.1, deviation])


@given(amounts=st.lists(st.integers(-999, 999), min_size=2, max_size=6))
def test_any_labelled_amount_comes_back_from_its_root(amounts):
    examples = [Example("", "How warm is it?", (f"{n}",), (f"{a}",)) for n, a in enumerate(amounts)]
    plan = Plan.of(examples, Checklist.of(examples))
    table = QuestionTable(BlendSettings(**plan.settings), plan.answers)
    values, numbers = torch.tensor(amounts).float(), torch.ones(len(amounts), dtype=torch.long)
    assert table.to_amounts(table.to_roots(values, numbers), numbers).round().tolist() == amounts


@pytest.mark.parametrize(
    ("answer_ids", "rate", "epochs"),
    [([], 3e-3, [30, 30, 30, 10, 5]), ([0, 1], 6e-3, [30, 24, 15, 10, 5])],
)
def test_amounts_are_learnt_for_longer_at_a_lower_rate(answer_ids, rate, epochs):
    config = IsvqaConfig(backbone="blend", answer_ids=[[0, 1], answer_ids])
    assert BlendBackbone.default_learning_rate(config) == rate
    sizes = 25, 50, 100, 1000, 9000
    assert [BlendBackbone.default_epochs(config, 2 * sets) for sets in sizes] == epochs


def test_a_set_is_summarised_over_the_photos_that_it_has():
    def photo(*rows):
        boxes = np.array([[0, 0, 1, 1]] * 5 + [[0, 0, 0.5, 1]])
        return RegionSet.of_photo(np.array([*rows, 99.0]).reshape(6, 1), boxes)

    sets = [RegionSet.stitch([photo(1, 2, 3, 4, -5), None, photo(3, 4, 7, 9, -1)])]
    found = Summaries.of(Visuals.of([*sets, photo(1, 1, 1, 2, 1)]), cameras=3, layers=1)
    assert found.photos.tolist() == [2, 1]
    assert found.vectors[0, [0, 1, 3]].tolist() == [
        [2, 3, 5, 9, -5],
        [1, 2, 3, 4, -5],
        [3, 4, 7, 9, -1],
    ]
    assert found.vectors[1, 0].tolist() == [1, 1, 1, 2, 1]


def test_each_layer_has_its_own_summary_and_a_camera_has_the_last_ones():
    def photo(last, inner):
        boxes = np.array([[0, 0, 1, 1]] * 10 + [[0, 0, 0.5, 1]])
        return RegionSet.of_photo(np.array([last] * 5 + [inner] * 5 + [99.0])[:, None], boxes)

    visuals = Visuals.of([RegionSet.stitch([photo(1, 10), photo(3, 30)])])
    assert Summaries.of(visuals, cameras=2, layers=2).vectors[0].tolist() == [
        [2, 2, 2, 3, 1],
        [20, 20, 20, 30, 10],
        [1] * 5,
        [3] * 5,
    ]


def scene(*counts):
    """A photo with five constant summary rows, and so many patches of each of three kinds."""
    patches = np.eye(3).repeat(counts, 0)
    boxes = np.array([[0, 0, 1, 1]] * 5 + [[0, 0, 0.1, 0.1]] * len(patches))
    return RegionSet.of_photo(np.concatenate([np.ones((5, 3)), patches]), boxes)


@given(seed=st.integers(0, 99))
def test_a_rare_kind_of_patch_gets_its_own_word(seed):
    torch.manual_seed(seed)
    patches = torch.eye(8)[[0] * 600 + [1] * 398 + [2] * 2] + 0.02 * torch.randn(1000, 8)
    (words := VisualWords([4, 2], 8)).fit(patches)
    assert (words.centres[:4, :3].amax(0) > 0.99).all()


def test_visual_words_measure_each_kind_of_patch_in_each_photo():
    words = VisualWords([1, 3], 3)
    words.centres.copy_(torch.eye(3)[[0, 0, 1, 2]])
    visuals = Visuals.of([RegionSet.stitch([scene(3, 0, 7), None, scene(1, 8, 0)]), scene(1, 1, 1)])
    areas = words(visuals.features, visuals)
    expected = [[[3, 0, 7], [0, 0, 0], [1, 8, 0]], [[1, 1, 1], [0, 0, 0], [0, 0, 0]]]
    np.testing.assert_allclose(areas[:, :3, 1:].expm1(), expected, atol=1e-3)
    # A vocabulary of one word takes every patch.
    np.testing.assert_allclose(areas[:, :3, 0].expm1(), [[10, 0, 9], [3, 0, 0]], atol=1e-3)
    found = Summaries.of(visuals, cameras=3, layers=1, areas=areas).vectors[0, :, -3:].exp()
    mean = [math.sqrt(4 * 2), math.sqrt(1 * 9), math.sqrt(8 * 1)]
    np.testing.assert_allclose(found, [mean, [4, 1, 8], mean, [2, 9, 1]], atol=1e-3)


def test_ridge_finds_a_size_from_the_ratio_of_two_areas_at_any_distance():
    rng, words = np.random.default_rng(0), VisualWords([3], 3)
    words.fit(torch.eye(3))
    sizes, coins = rng.uniform(1, 4, 80), rng.integers(20, 100, 80)
    areas = zip((sizes * coins).astype(int), coins, strict=True)
    visuals = Visuals.of([scene(own, coin, 600 - own - coin) for own, coin in areas])
    summaries = Summaries.of(visuals, 0, 1, words(visuals.features, visuals))
    table, numbers = table_of([]), torch.ones(80, dtype=torch.long)
    weights = torch.tensor(10 * sizes**1.5).float()
    roots = Ridge(table, 3, 3).fit(table, summaries, labels_of(table.to_roots(weights, numbers)))
    assert (table.to_amounts(roots[:, 0], numbers) / weights - 1).abs().mean() < 0.03


@torch.no_grad()
def test_the_reader_starts_as_detectors_and_no_louder_where_words_are_alike():
    config = IsvqaConfig(backbone="blend", hidden_size=4, region_feature_size=4)
    reader, patches = PatchReader(config, BlendSettings(), table_of([])), 2 * torch.eye(4)
    reader.start_from(torch.eye(4), patches)
    torch.testing.assert_close(reader.projection(patches), 10 * torch.eye(4) - 3)
    reader.start_from(torch.eye(4)[:1], patches[:1])  # Four units of 7 each.
    assert reader.projection(patches[0]).tolist() == pytest.approx([3] * 4)


def test_the_discriminant_is_bayes_rule_for_gaussians_of_one_spread(monkeypatch):
    for name in ("_IMAGINED_SETS", "_SHRINKAGE", "_LEAST_VARIANCE"):
        monkeypatch.setattr(discriminants, name, 0.0)
    rng = np.random.default_rng(0)
    answers = np.repeat([0, 1, 2], [20, 12, 8])
    outputs = rng.normal(size=(40, 3)) + rng.normal(size=(3, 3))[answers]
    means = np.array([outputs[answers == answer].mean(0) for answer in range(3)])
    spread = np.cov((outputs - means[answers]).T, bias=True)
    densities = [stats.multivariate_normal(mean, spread).logpdf(outputs) for mean in means]
    expected = special.log_softmax(np.transpose(densities) + np.log([20.5, 12.5, 8.5]), 1)
    found = Discriminant.of(torch.tensor(outputs), torch.tensor(np.eye(3)[answers]))
    np.testing.assert_allclose(found.logits(torch.tensor(outputs)).log_softmax(1), expected)


def test_ridge_gives_the_middle_grade_which_a_plain_regression_masks():
    torch.manual_seed(0)
    grades = torch.arange(150) % 3
    vectors = (grades[:, None, None] + 0.3 * torch.randn(150, 1, 5)).float()
    table = QuestionTable(
        BlendSettings(answer_ids=[[0, 1, 2]], amount_scales=[[0, 1, 1, 1]]), [*"abc", "<written>"]
    )
    ridge, labels = Ridge(table, 1), labels_of(grades)
    held_out = ridge.fit(table, summaries_of(vectors), labels)
    for scores in (held_out, ridge(table, summaries_of(vectors), labels.sets, labels.numbers)):
        assert (scores.argmax(1) == grades)[grades == 1].float().mean() > 0.9
    plain = vectors[:, 0] @ ridge.weight[0, table.slots[1]].T + ridge.bias[0, table.slots[1]]
    assert (plain.argmax(1) == grades)[grades == 1].float().mean() < 0.5


@given(seed=st.integers(0, 999), count=st.integers(1, 12))
def test_any_few_labels_give_each_listed_answer_a_chance(seed, count):
    torch.manual_seed(seed)
    table = QuestionTable(
        BlendSettings(answer_ids=[[0, 1, 2, 3]], amount_scales=[[0, 1, 1, 1]]), [*"abcd", "w"]
    )
    ridge, labels = Ridge(table, 1), labels_of(torch.randint(3, (count,)))
    summaries = summaries_of(torch.randn(count, 1, 5))
    assert ridge.fit(table, summaries, labels).isfinite().all()
    assert ridge(table, summaries, labels.sets, labels.numbers).isfinite().all()


@pytest.mark.parametrize("count", [12, 60])
def test_ridge_agrees_with_the_normal_equations(monkeypatch, count):
    monkeypatch.setattr(ridges, "_PENALTIES", [0.3])
    torch.manual_seed(0)
    vectors, labels = torch.randn(count, 1, 20), labels_of(torch.randint(2, (count,)))
    table, x = table_of([0, 1]), vectors[:, 0].double().numpy()
    scale = (x.std(0) + 1e-3 * x.std(0).mean()) * math.sqrt(20)
    y = np.eye(2)[labels.targets.long()]

    def expected(rows):
        z = (x - x[rows].mean(0)) / scale
        weight = np.linalg.solve(z[rows].T @ z[rows] + 0.3 * np.eye(20), z[rows].T @ y[rows])
        chances = (z @ weight + y[rows].mean(0)).clip(0) + 0.05
        return np.log(chances / chances.sum(1, keepdims=True))

    ridge = Ridge(table, 4)
    held_out, held = ridge.fit(table, summaries_of(vectors), labels), (labels.folds == 2).numpy()
    np.testing.assert_allclose(held_out[held], expected(~held)[held], atol=1e-3)
    found = ridge(table, summaries_of(vectors), labels.sets, labels.numbers)
    np.testing.assert_allclose(found, expected(np.ones(count, bool)), atol=1e-3)


def test_ridge_singles_out_the_camera_that_a_question_is_about():
    torch.manual_seed(0)
    cameras = torch.randn(80, 2, 5)
    vectors = torch.cat([cameras.mean(1, keepdim=True), cameras], dim=1)
    ridge = Ridge(table := table_of([0, 1], cameras=2), 1)
    ridge.fit(table, summaries_of(vectors), labels_of(cameras[:, 1, 0] > 0))
    assert ridge.view[1] == 2
    ridge.fit(table, summaries_of(vectors), labels_of(vectors[:, 0, 0] > 0))
    assert ridge.view[1] == 0


@pytest.mark.parametrize("adds_up", [True, False])
def test_ridge_learns_whether_amounts_add_up_and_goes_beyond_its_labels(adds_up):
    torch.manual_seed(0)
    vectors, photos = torch.rand(60, 1, 5), torch.randint(1, 4, (60,))
    table, numbers = table_of([]), torch.ones(60, dtype=torch.long)
    amounts = (5 + 10 * vectors[:, 0, 0]) * (photos if adds_up else 1)
    ridge = Ridge(table, 1)
    ridge.fit(table, summaries_of(vectors, photos), labels_of(table.to_roots(amounts, numbers)))
    new = summaries_of(torch.tensor([[[1.5, 0.5, 0.5, 0.5, 0.5]]]), torch.tensor([6]))
    found = table.to_amounts(ridge(table, new, numbers[:1] - 1, numbers[:1])[:, 0], numbers[:1])
    assert found.item() == pytest.approx(120 if adds_up else 20, rel=0.2)


def noisy_scores(truths, *noises):
    """Each part's log chances are those of a Bayesian who thinks yes and no equally likely."""
    signs = 1 - 2 * truths.float()
    odds = [2 * (signs + noise * torch.randn(len(truths))) / noise**2 for noise in noises]
    odds += [torch.zeros(len(truths))] * (len(PARTS) - len(noises))
    return torch.stack([torch.stack([own, 0 * own], 1).log_softmax(1) for own in odds], 1)


def test_the_mixer_is_calibrated_and_its_boost_catches_more_rare_answers():
    torch.manual_seed(0)
    truths, table = (torch.rand(4000) > 0.1).long(), table_of([0, 1])
    scores, labels = noisy_scores(truths, 1.5, 1.5), labels_of(truths)
    scores[:, 1] = scores[torch.randperm(4000), 1]  # As sure as the first part, and knows nothing.
    mixer = Mixer(table)
    mixer.fit(table, scores[:2000], labels.take(torch.arange(2000)), PARTS[:2])
    assert mixer.weights[1].tolist() == pytest.approx([1, 0, 0, 0], abs=0.15)

    def caught(boost):
        logits, verdicts = mixer(table, scores[2000:], labels.numbers[2000:], boost)
        best = [own[0] for own in checklist_answers(logits, verdicts, ANSWERS, 1)]
        is_right = np.array([a["answer"] for a in best]) == np.array(ANSWERS)[truths[2000:]]
        assert np.mean([a["score"] for a in best]) == pytest.approx(is_right.mean(), abs=0.025)
        return is_right[truths[2000:] == 0].mean()

    assert caught(0) + 0.15 < caught(0.5) < caught(1) - 0.15


def test_a_wild_part_does_not_hide_the_worth_of_an_exact_one():
    torch.manual_seed(0)
    roots, mixer = 1 + torch.rand(50), Mixer(table := table_of([]))
    noise = torch.tensor([0.5, 0.005, 0.03, 0]) * torch.randn(50, 4)
    scores, labels = (roots[:, None] + noise).unsqueeze(2), labels_of(roots)
    without, with_both = (mixer.fit(table, scores, labels, p) for p in (PARTS[2:3], PARTS[:3]))
    assert without - with_both == pytest.approx(50 * math.log(0.03 / 0.005), rel=0.3)
    assert mixer.weights[1].tolist() == pytest.approx([0, 1, 0, 0], abs=0.1)


@given(seed=st.integers(0, 99))
@settings(max_examples=5)
def test_an_amounts_interval_holds_on_new_sets(seed):
    torch.manual_seed(seed)
    table = table_of([], scale=(0, 100, 0.1, 0.3))
    amounts, numbers = 20 + 160 * torch.rand(3000), torch.ones(3000, dtype=torch.long)
    roots = table.to_roots(amounts, numbers)
    scores = roots[:, None, None] + 0.05 * torch.randn(3000, len(PARTS), 1) ** 3
    mixer = Mixer(table)
    mixer.fit(table, scores[:1000], labels_of(roots[:1000]), PARTS[:3])
    found, low, high, sure = mixer(table, scores[1000:], numbers[1000:], 0.5)[1].amounts.unbind(1)
    new = amounts[1000:]
    assert ((low <= new) & (new <= high)).float().mean() == pytest.approx(0.9, abs=0.035)
    assert ((found - new).abs() < found / 10).float().mean() == pytest.approx(
        sure.mean().item(), abs=0.1
    )
