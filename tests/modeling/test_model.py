"""What every backbone must satisfy, and the worked examples of loss and stitching."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import SET_INPUTS, WITH_REGIONS, assert_close, batch, padded, tiny_config, tiny_model
from torch.utils.flop_counter import FlopCounterMode

from isvqa_hf import IsvqaError, IsvqaForQuestionAnswering, RegionSet
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.backbones.hme import write_memory
from isvqa_hf.modeling.heads import answer_loss
from isvqa_hf.modeling.inputs import Questions, Visuals
from isvqa_hf.modeling.layers import Dropout
from isvqa_hf.modeling.recurrent import agreement, glimpses
from isvqa_hf.processing.batching import pad_sets

VARIANTS = {
    **{name: (name, {}) for name in BACKBONES},
    **{f"{name}-token": (name, {"pooling": "token"}) for name in ("lxmert", "visualbert")},
    **{
        f"{name}-counting": (name, {"count_aware": True, "count_across_views": True})
        for name in WITH_REGIONS
    },
    "lxmert-one-way": ("lxmert", {"one_way": True, "region_layers": 1}),
    "lxmert-counting-before": ("lxmert", {"count_aware": True, "count_aware_placement": "before"}),
    "lxmert-one-way-counting": ("lxmert", {"one_way": True, "count_aware": True}),
    "counter-top-two": ("counter", {"max_count_regions": 2}),
}


@pytest.fixture(scope="module", params=VARIANTS)
def model(request):
    name, settings = VARIANTS[request.param]
    return tiny_model(name, **settings)


@settings(max_examples=8)
@given(tokens=st.integers(0, 3), regions=st.integers(0, 3), seed=st.integers(0, 99))
def test_padding_changes_nothing(model, tokens, regions, seed):
    assert_close(model(**padded(batch(seed), tokens, regions)).logits, model(**batch(seed)).logits)


def test_an_answer_does_not_depend_on_its_neighbours_in_the_batch(model):
    inputs = batch()
    alone = {name: inputs[name][1:, :3] for name in SET_INPUTS}
    alone["input_ids"] = inputs["input_ids"][2:3, :4]
    assert_close(model(**alone).logits, model(**inputs).logits[2:3])


def test_a_missing_camera_and_a_single_region_can_be_trained_on(model):
    inputs = {name: batch()[name][:1, :1] for name in SET_INPUTS}
    inputs |= {"region_views": torch.tensor([[3]]), "input_ids": batch()["input_ids"][:1]}
    inputs |= {name: torch.ones(1) for name in model.batch_fields}
    assert copy.deepcopy(model).train()(**inputs, labels=torch.rand(1, 5)).loss.isfinite()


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
    assert (shared_work < repeated_work) == model.backbone.reads_images


@pytest.mark.parametrize("name", ["region_features", "region_boxes", "region_views", "input_ids"])
def test_every_input_is_read(model, name):
    changed = batch() | {name: batch()[name].flip(1)}
    is_ignored = torch.allclose(model(**changed).logits, model(**batch()).logits, atol=1e-4)
    read = {"input_ids": True, "region_features": model.backbone.reads_images}
    if model.config.backbone in ("blip", "blend") and not model.config.count_aware:
        read["region_boxes"] = False  # A patch carries its place in its features.
    assert is_ignored != read.get(name, model.config.backbone in WITH_REGIONS)


def test_every_parameter_gets_a_gradient(model):
    loss = model(**batch(), labels=torch.rand(4, 5)).loss
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_question_vector_never_sees_an_image(model):
    def question_vector(seed):
        inputs = batch(seed)
        encoded = model.backbone.encode_sets(
            model.encode_sets(*(inputs[name] for name in SET_INPUTS)).visuals
        )
        questions = Questions(batch()["input_ids"], inputs["attention_mask"])
        return model.backbone(encoded, inputs["set_index"], questions).question

    assert torch.equal(question_vector(0), question_vector(1))


def test_region_attention_sums_to_one_over_real_regions_at_any_padding(model):
    def attention(inputs):
        encoded = model.encode_sets(*(inputs[name] for name in SET_INPUTS))
        asking = (inputs[name] for name in ("input_ids", "attention_mask", "set_index"))
        attend = model.read(encoded, *asking).output.attention
        return attend and attend()

    weights = attention(batch())
    assert (weights is None) == (model.config.backbone not in {*WITH_REGIONS} - {"hme"})
    if weights is not None:
        assert_close(weights.sum(1), torch.ones(4))
        assert not weights[0, 3:].any()
        assert_close(attention(padded(batch(), 2, 2))[:, :5], weights)


def test_reloading_gives_the_same_logits(model, tmp_path):
    model.save_pretrained(tmp_path)
    reloaded = IsvqaForQuestionAnswering.from_pretrained(tmp_path)
    assert torch.equal(reloaded(**batch()).logits, model(**batch()).logits)
    assert reloaded.config.answers == list("abcde")


def test_bf16_stays_close_and_answers_in_fp32(model):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = model(**batch()).logits
    torch.testing.assert_close(logits, model(**batch()).logits, atol=0.1, rtol=0.05)


def test_a_cpu_learns_attention_in_fp32_and_answers_in_bf16(monkeypatch):
    attend, seen = torch.nn.functional.scaled_dot_product_attention, []

    def watched(*heads, **options):
        seen.append((read := attend(*heads, **options)).dtype)
        return read

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    for learns, dtype in ((True, torch.float32), (False, torch.bfloat16)):
        seen.clear()
        with torch.autocast("cpu", dtype=torch.bfloat16), torch.set_grad_enabled(learns):
            tiny_model("lxmert")(**batch())
        assert set(seen) == {dtype}


@pytest.mark.parametrize("name", WITH_REGIONS)
def test_count_aware_features_start_as_no_change(name):
    plain = tiny_model(name)
    counting = IsvqaForQuestionAnswering(tiny_config(name, count_aware=True)).eval()
    counting.load_state_dict(plain.state_dict(), strict=False)
    assert_close(counting(**batch()).logits, plain(**batch()).logits)


def test_parts_that_a_folder_lacks_start_from_their_own_values(tmp_path):
    plain = tiny_model("lxmert")
    plain.save_pretrained(tmp_path)
    model = IsvqaForQuestionAnswering.from_pretrained(
        tmp_path, count_aware=True, count_across_views=True
    )
    assert_close(model(**batch()).logits, plain(**batch()).logits)
    assert all(f.weight.eq(1).all() for f in model.count_aware.counter.counting.maps)
    assert 0 < model.count_aware.reader.weight_hh_l0.abs().max() < 1


def test_attention_pooling_worked_example():
    logits = torch.tensor([[[0.0], [np.log(3)], [9]]], dtype=torch.float32)
    regions = torch.tensor([[[4.0, 0], [0, 8], [5, 5]]])
    assert glimpses(logits, regions, torch.tensor([[True, True, False]]))[
        0
    ].tolist() == pytest.approx([1, 6])


def test_fusion_worked_example():
    assert agreement(torch.tensor([1.0, 2]), torch.tensor([3.0, -4])).tolist() == [0, -36]


def test_memory_write_worked_example():
    gates, contents = torch.tensor([[0.5, 0.25, 0.25]]), torch.tensor([[[2.0], [4]]])
    assert write_memory(torch.ones(1, 1, 1), gates, torch.ones(1, 2, 1), contents).item() == 2


def test_hme_passes_over_a_missing_camera():
    model = tiny_model("hme")
    for parameter in model.backbone.region_embeddings.parameters():
        parameter.data.zero_()
    with_gaps = batch() | {"region_views": 2 * batch()["region_views"] + 1}
    assert_close(model(**with_gaps).logits, model(**batch()).logits)


def test_wrong_shapes_name_the_remedy():
    model = tiny_model("lxmert")
    with pytest.raises(IsvqaError, match="no use for region_masks"):
        model(**batch(), region_masks=None)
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
