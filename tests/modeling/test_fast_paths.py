"""The savings: each equals the plain computation, or changes it in the way that it says."""

import io
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tiny import SET_INPUTS, assert_close, batch, tiny_model, training_batch
from torch.utils.flop_counter import FlopCounterMode

from isvqa_hf import IsvqaError, IsvqaPredictor, RegionSet, RegionStore
from isvqa_hf.data.photos import open_photo, photo_keys
from isvqa_hf.modeling.layers import Packing
from isvqa_hf.processing.batching import SetGroupedSampler, set_order
from isvqa_hf.records import Detection
from isvqa_hf.utils import hardware
from isvqa_hf.vision.extractors import create_extractor
from isvqa_hf.vision.regions import within_budget

TRANSFORMERS = {
    "one-way": ("lxmert", {"region_layers": 1, "one_way": True}),
    "two-way": ("lxmert", {"region_layers": 1}),
    "visualbert": ("visualbert", {}),
    "vlm": ("vlm", {}),
}
QUESTION = "what color is the left wall?"


@pytest.fixture(params=TRANSFORMERS)
def model(request):
    name, settings = TRANSFORMERS[request.param]
    return tiny_model(name, **settings)


def test_one_way_equals_two_way_whose_regions_stay_as_they_are():
    two_way = tiny_model("lxmert", cross_layers=3)
    one_way = tiny_model("lxmert", one_way=True, cross_layers=3)
    assert not one_way.load_state_dict(two_way.state_dict(), strict=False).missing_keys
    assert not torch.allclose(one_way(**batch()).logits, two_way(**batch()).logits, atol=1e-3)

    def keep_regions(layer, inputs, outputs):
        return outputs[0], regions[batch()["set_index"]]

    regions = two_way.encode_sets(*(batch()[name] for name in SET_INPUTS)).states
    for layer in two_way.backbone.cross_layers:
        layer.register_forward_hook(keep_regions)
    assert_close(one_way(**batch()).logits, two_way(**batch()).logits)


@pytest.mark.parametrize("one_way", [True, False])
def test_only_one_way_projects_no_region_for_a_question(one_way):
    model, work = tiny_model("lxmert", one_way=one_way), []
    for regions in (2, 5):
        encoded = model.encode_sets(*(batch()[name][:, :regions] for name in SET_INPUTS))
        with FlopCounterMode(display=False) as counter:
            model.answer(encoded, batch()["input_ids"], None, batch()["set_index"])
        work.append(counter.get_flop_counts()["Global"][torch.ops.aten.addmm])
    assert (work[0] == work[1]) == one_way


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5))
def test_packing_gives_back_every_real_token(lengths):
    mask = torch.arange(6) < torch.tensor(lengths)[:, None]
    states, packing = torch.randn(len(lengths), 6, 2), Packing(mask)
    assert torch.equal(packing.unpack(packing.pack(states))[mask], states[mask])
    assert len(packing.pack(states)) <= sum(lengths) / 0.9


def test_batches_bring_sets_of_one_size_together():
    keys = [[f"{n}a", f"{n}b" if n % 2 else None] for n in range(8)]
    data = Dataset.from_dict({"photo_keys": keys, "input_ids": [[0] * (8 - n) for n in range(8)]})
    assert set_order(data) == [0, 2, 4, 6, 1, 3, 5, 7]
    assert list(SetGroupedSampler(data, 1, batch_size=4, seed=0)) == [6, 4, 2, 0, 7, 5, 3, 1]


def test_a_training_step_never_waits_for_a_value(model, monkeypatch):
    """A meta tensor has no values, so reading one, which would stall a GPU, raises."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
    inputs = {name: tensor.to("meta") for name, tensor in training_batch(model).items()}
    model.to("meta").train()(**inputs).loss.backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_training_compiles_as_one_graph(model):
    inputs, expected = training_batch(model), model(**batch()).logits
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_close(compiled(**batch()).logits, expected)
    assert compiled.train()(**inputs).loss.isfinite()


def test_activation_checkpointing_gives_the_same_gradients(model):
    def gradients():
        inputs = training_batch(model)
        return torch.autograd.grad(model.train()(**inputs).loss, list(model.parameters()))

    expected = gradients()
    model.activation_checkpointing_enable()
    assert_close(gradients(), expected)


def photo_of(*features):
    count = len(features)
    found = [Detection(str(row), None, 1.0) for row in features]
    return RegionSet.of_photo(np.array(features, np.float16), np.zeros((count, 4)), found)


@pytest.mark.parametrize(
    ("best_first", "kept"),
    [(True, [[1, 0], [2, 0], [1, 1]]), (False, [[1, 0], [0, 3], [1, 1]])],
)
def test_region_budget_worked_example(best_first, kept):
    # The cosines with earlier regions are -, 1, 0 in the first photo and -, 0.71 in the second.
    photos = [photo_of([1, 0], [2, 0], [0, 3]), None, photo_of([1, 1], [0, 1])]
    regions = within_budget(RegionSet.stitch(photos), 3, best_first)
    assert regions.features.tolist() == kept
    assert [found.label for found in regions.detections] == list(map(str, kept))
    assert (regions.views.tolist(), regions.view_count) == ([0, 0, 2], 3)


def test_the_budget_is_saved_and_holds_for_losses_files_and_photos(isvqa, quick, scenes, tmp_path):
    flags = ["--train_file", scenes, "--extractor", "proposals", "--losses", "scrubbing"]
    result = isvqa("train", *quick, *flags, "--region_budget", 6, "--output_dir", tmp_path)
    assert result.code == 0, result.err
    processor = IsvqaPredictor.from_pretrained(tmp_path).processor
    photos = sorted(scenes.parent.rglob("*.png"))[:4]
    assert processor.encode_images(photos)["region_mask"].shape == (1, 6)


def test_a_budget_can_be_set_when_asking(isvqa, trained, rooms):
    asking = ("ask", trained, QUESTION, rooms / "1_0.png", rooms / "0_1.png", "--json")
    assert isvqa(*asking, "--region_budget", 98).json == isvqa(*asking).json
    assert isvqa(*asking, "--region_budget", 2).json != isvqa(*asking).json


def test_int8_is_refused_where_it_cannot_run():
    with pytest.raises(IsvqaError, match="--use_cpu"):
        hardware.choose_precision("int8", torch.device("cuda"))


@pytest.fixture
def counted(trained, monkeypatch):
    def counted(**options):
        predictor, calls = IsvqaPredictor.from_pretrained(trained, **options), []
        encode = predictor.model.encode_sets
        monkeypatch.setattr(
            predictor.model, "encode_sets", lambda **sets: calls.append(1) or encode(**sets)
        )
        return predictor, calls

    return counted


def test_a_set_is_encoded_once_until_its_photos_or_the_weights_change(counted, rooms, tmp_path):
    predictor, calls = counted()
    path, other = tmp_path / "wall.png", rooms / "0_1.png"
    path.write_bytes((rooms / "0_0.png").read_bytes())
    first = predictor(QUESTION, [path, other])
    assert predictor(QUESTION, [path.read_bytes(), other]) == first
    assert (first[0]["answer"], len(calls)) == ("Red", 1)

    path.write_bytes((rooms / "1_0.png").read_bytes())
    assert predictor(QUESTION, [path, other])[0]["answer"] == "green"
    predictor(QUESTION, [path, None, other])
    assert len(calls) == 3

    optimizer = torch.optim.AdamW(predictor.model.parameters(), fused=True)
    sum(parameter.sum() for parameter in predictor.model.parameters()).backward()
    optimizer.step()
    predictor(QUESTION, [path, other])
    assert len(calls) == 4


def test_the_cache_drops_its_oldest_sets_to_stay_in_bounds(counted, rooms):
    predictor, calls = counted(cache_bytes=55_000, precision="fp32")  # A set takes 22 kB.
    for room in (0, 1, 0, 2, 0, 1):
        predictor(QUESTION, Image.open(rooms / f"{room}_0.png"))
    assert len(calls) == 4
    predictor, calls = counted(cache_bytes=0)
    assert predictor(QUESTION, rooms / "0_0.png") == predictor(QUESTION, rooms / "0_0.png")
    assert len(calls) == 2


def test_photos_of_mixed_sizes_are_batched_and_get_the_regions_they_get_alone(
    tiny_dino, tiny_detr, tmp_path
):
    rng, paths = np.random.default_rng(0), []
    for number, size in enumerate([(30, 40), (40, 30), (30, 40), (30, 40)]):
        paths.append(str(tmp_path / f"{number}.png"))
        Image.fromarray(rng.integers(256, size=(*size, 3), dtype=np.uint8)).save(paths[-1])
    extractor, sizes = create_extractor("grid+detector", str(tiny_dino), str(tiny_detr)), []
    extractor.parts[0].network.register_forward_pre_hook(lambda _, got: sizes.append(len(got[0])))
    store, places = RegionStore.for_extractor(extractor, tmp_path), dict.fromkeys(paths, "")
    store.fill(extractor, keys := photo_keys(places), places)
    assert sizes == [3, 1]
    for path, key in keys.items():
        alone = extractor(open_photo(path)).features
        np.testing.assert_allclose(store[key].features, alone, atol=5e-3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_large_photo_is_opened_no_larger_than_needed_and_upright(kind):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6  # Turned by a quarter.
    Image.new("RGB", (1600, 1200), "red").save(file, kind, exif=exif)
    assert open_photo(file.getvalue(), needed_side=150).size == (300, 400)
    assert open_photo(file.getvalue(), needed_side=700).size == (1200, 1600)
    own = Image.open(file)
    open_photo(own, needed_side=150)
    assert own.size == (1600, 1200)


def test_a_store_remembers_its_grid(isvqa, quick, rooms, tiny_dino, tmp_path):
    grid = ["--extractor", "grid", "--image_encoder", tiny_dino, "--region_store", tmp_path / "s"]
    assert isvqa("extract", "--photos", rooms / "0_0.png", *grid, "--grid_cells", 12).code == 0
    assert isvqa("train", *quick, *grid, "--output_dir", tmp_path / "m").code == 0
    inputs = IsvqaPredictor.from_pretrained(tmp_path / "m").processor(rooms / "0_0.png", QUESTION)
    assert inputs["region_mask"].shape == (1, 13)
