"""What every backbone must satisfy, and the worked examples of loss and stitching."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import pad
from torch.utils.flop_counter import FlopCounterMode

from isvqa_hf import IsvqaConfig, IsvqaError, IsvqaForQuestionAnswering, RegionSet
from isvqa_hf.batching import pad_sets
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.backbones.base import Questions, Visuals
from isvqa_hf.modeling.heads import answer_loss
from isvqa_hf.modeling.layers import Dropout

SET_INPUTS = ("region_features", "region_boxes", "region_mask", "region_views")


@pytest.fixture(scope="module", params=[(name, p) for name in BACKBONES for p in ("token", "mean")])
def model(request):
    name, pooling = request.param
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    settings = BACKBONES[name].preset | sizes | {"pooling": pooling}
    config = IsvqaConfig(backbone=name, vocab_size=20, region_feature_size=6, **settings)
    config.set_answers("abcde")
    model = IsvqaForQuestionAnswering(config).eval()
    for parameter in model.parameters():  # Also those that start at zero.
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def batch(seed=0):
    torch.manual_seed(seed)
    return {
        "input_ids": torch.randint(20, (4, 6)),
        "attention_mask": torch.arange(6) < torch.tensor([[6], [3], [4], [5]]),
        "region_features": torch.randn(2, 5, 6),
        "region_boxes": torch.rand(2, 5, 4),
        "region_mask": torch.arange(5) < torch.tensor([[5], [3]]),
        "region_views": torch.tensor([[0, 0, 1, 2, 2], [0, 1, 1, 0, 0]]),
        "set_index": torch.tensor([1, 0, 1, 1]),
    }


def assert_close(first, second):
    torch.testing.assert_close(first, second, atol=1e-5, rtol=1e-5)


@given(tokens=st.integers(0, 3), regions=st.integers(0, 3), seed=st.integers(0, 99))
def test_padding_changes_nothing(model, tokens, regions, seed):
    plain = batch(seed)
    padded = plain | {
        "input_ids": pad(plain["input_ids"], (0, tokens), value=7),
        "attention_mask": pad(plain["attention_mask"], (0, tokens)),
        "region_features": pad(plain["region_features"], (0, 0, 0, regions), value=torch.nan),
        "region_boxes": pad(plain["region_boxes"], (0, 0, 0, regions), value=torch.inf),
        "region_mask": pad(plain["region_mask"], (0, regions)),
        "region_views": pad(plain["region_views"], (0, regions), value=99),
    }
    assert_close(model(**padded).logits, model(**plain).logits)


def one_set_each(inputs):
    index = inputs["set_index"]
    return inputs | {name: inputs[name][index] for name in SET_INPUTS} | {"set_index": None}


def test_sharing_a_set_equals_repeating_it_and_costs_less(model):
    results = []
    for inputs in (batch(), one_set_each(batch())):
        with FlopCounterMode(display=False) as counter:
            logits = model(**inputs).logits
        results.append((logits, counter.get_total_flops()))
    (shared, shared_work), (repeated, repeated_work) = results
    assert_close(shared, repeated)
    assert shared_work < repeated_work


@pytest.mark.parametrize("name", ["region_features", "region_boxes", "region_views", "input_ids"])
def test_every_input_is_read(model, name):
    changed = batch() | {name: batch()[name].flip(1)}
    assert not torch.allclose(model(**changed).logits, model(**batch()).logits, atol=1e-4)


def test_every_parameter_gets_a_gradient(model):
    loss = model(**batch(), labels=torch.rand(4, 5)).loss
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_question_vector_never_sees_an_image(model):
    def question_vector(seed):
        inputs = batch(seed)
        encoded = model.encode_sets(*(inputs[name] for name in SET_INPUTS))
        questions = Questions(batch()["input_ids"], inputs["attention_mask"])
        return model.backbone(encoded, inputs["set_index"], questions).question

    assert torch.equal(question_vector(0), question_vector(1))


def test_reloading_gives_the_same_logits(model, tmp_path):
    model.save_pretrained(tmp_path)
    reloaded = IsvqaForQuestionAnswering.from_pretrained(tmp_path)
    assert torch.equal(reloaded(**batch()).logits, model(**batch()).logits)
    assert reloaded.config.answers == list("abcde")


def test_bf16_stays_close_and_answers_in_fp32(model):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = model(**batch()).logits
    torch.testing.assert_close(logits, model(**batch()).logits, atol=0.1, rtol=0)


def test_wrong_shapes_name_the_remedy(model):
    with pytest.raises(IsvqaError, match="Pass set_index"):
        model(**batch() | {"set_index": None})
    with pytest.raises(IsvqaError, match="7 wide and the model takes 6"):
        model(**batch() | {"region_features": torch.zeros(2, 5, 7)})


@pytest.mark.parametrize("scores", [[2 / 3, 1 / 3, 0], [1, 0.5, 0]])
def test_answer_loss_worked_example(scores):
    loss = answer_loss(torch.tensor([[2.0, 1, 0]]), torch.tensor([scores]))
    assert loss.item() == pytest.approx(0.7409, abs=1e-4)


def test_a_question_without_a_known_answer_adds_no_loss():
    logits = torch.tensor([[2.0, 1, 0], [9, -9, 0]], requires_grad=True)
    labels = torch.tensor([[1, 0.5, 0], [0, 0, 0]])
    assert answer_loss(logits, labels).item() == pytest.approx(0.7409, abs=1e-4)
    nothing = answer_loss(logits, torch.zeros(2, 3), smoothing=0.1)
    nothing.backward()
    assert nothing == 0
    assert not logits.grad.any()


def test_smoothing_mixes_in_the_uniform_target():
    loss = answer_loss(torch.tensor([[2.0, 1, 0]]), torch.tensor([[1, 0.5, 0]]), smoothing=0.1)
    assert loss.item() == pytest.approx(0.9 * 0.7409 + 0.1 * 1.4076, abs=1e-4)


def test_stitching_worked_example():
    photo = RegionSet.of_photo(np.ones((1, 2)), np.array([[0.3, 0.2, 0.6, 0.8]]))
    six_slots = RegionSet.stitch([photo, None, photo, None, None, None])
    inputs = pad_sets([six_slots, RegionSet.stitch([photo])])
    assert inputs["region_views"].tolist() == [[0, 2], [0, 0]]
    strip = Visuals(*inputs.values()).strip_boxes()
    assert strip[0, 1].tolist() == pytest.approx([0.3833, 0.2, 0.4333, 0.8], abs=1e-4)
    assert strip[1, 0].tolist() == pytest.approx([0.3, 0.2, 0.6, 0.8])
    assert inputs["region_boxes"][0, 1].tolist() == pytest.approx([0.3, 0.2, 0.6, 0.8])


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_in_every_lane_and_keeps_the_mean(p):
    torch.manual_seed(0)
    output = Dropout(p)(torch.ones(100_001, 4))
    assert (output == 0).float().mean(0).tolist() == pytest.approx([p] * 4, abs=0.006)
    assert output.mean().item() == pytest.approx(1, abs=0.006)
