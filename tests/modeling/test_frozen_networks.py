"""Every kernel and precision gives a frozen network's plain results, and work is done once."""

import hashlib
import os

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from isvqa_hf import IsvqaError, IsvqaForQuestionAnswering, IsvqaPredictor, RegionStore
from isvqa_hf.data.sources import read_examples
from isvqa_hf.modeling.backbones.blip.extractor import BlipPatchExtractor
from isvqa_hf.modeling.loading import warm_start
from isvqa_hf.modeling.loading.weights import WORDS
from isvqa_hf.utils import caches, fingerprints, kernels
from isvqa_hf.vision.extractors import BlobExtractor, DetectorExtractor, GridExtractor
from isvqa_hf.vision.extractors.network import IMAGENET

CPU = torch.device("cpu")
needs_onednn = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx2"), reason="oneDNN's kernels are tested on x86"
)
SIZES = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 2, "patch_size": 2, "image_size": 24, "initializer_range": 0.05}
PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8))


@pytest.fixture
def onednn_wins(monkeypatch):
    """Where the processor lacks bf16, torch's own product stands in for oneDNN's."""
    used = []
    plain, pack = kernels._product, torch.ops.mkldnn._reorder_linear_weight

    def product(input, weight, bias=None):
        used.append(input.dtype)
        return (plain if weight.dtype == torch.float32 else functional.linear)(input, weight, bias)

    monkeypatch.setattr(kernels, "_packing_is_faster", lambda _: True)
    monkeypatch.setattr(kernels, "_heads_are_faster", lambda _: True)
    monkeypatch.setattr(kernels, "_other_gelu_is_faster", lambda _: True)
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        monkeypatch.setattr(kernels, "_product", product)
        monkeypatch.setattr(
            torch.ops.mkldnn,
            "_reorder_linear_weight",
            lambda weight, rows: pack(weight, rows) if weight.dtype == torch.float32 else weight,
        )


def tower(family):
    torch.manual_seed(0)
    if family == "blip":
        return BlipPatchExtractor(hf.BlipVisionModel(hf.BlipVisionConfig(**SIZES)), 24, IMAGENET)
    return GridExtractor(hf.SiglipVisionModel(hf.SiglipVisionConfig(**SIZES)), 16)


@needs_onednn
@pytest.mark.usefixtures("onednn_wins")
@pytest.mark.parametrize("family", ["blip", "siglip"])
@pytest.mark.parametrize(("precision", "error"), {"fp32": 1e-3, "bf16": 0.02, "int8": 0.06}.items())
def test_a_tower_gives_its_plain_features_on_every_kernel(family, precision, error, monkeypatch):
    extractor, heads = tower(family), []
    with torch.no_grad():
        [pixels] = batch = extractor.pixels(PHOTO)[None]
        expected = extractor.regions(PHOTO, pixels, [own[0] for own in extractor.run(batch)])
    by_head = kernels.attention_by_head
    monkeypatch.setattr(kernels, "attention_by_head", lambda *a: heads.append(1) or by_head(*a))
    identity = extractor.identity
    extractor.set_precision(precision)
    found, expected = (own.features.astype(np.float32) for own in (extractor(PHOTO), expected))

    difference = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert (precision == "fp32" or difference > 1e-3) and difference < error  # noqa: PT018
    assert len(heads) == 2
    assert sum(weight in kernels._packed for weight in extractor.network.parameters()) >= 8
    assert extractor.identity == identity


@pytest.mark.parametrize(
    ("dtype", "atol", "rtol"), [(torch.float32, 1e-5, 1e-6), (torch.bfloat16, 5e-4, 2**-7)]
)
def test_a_towers_gelu_goes_the_quick_way_and_gives_the_same(dtype, atol, rtol, monkeypatch):
    layers, used = torch.nn.Sequential(torch.nn.Linear(128, 128), hf.activations.GELUTanh()), []
    quick = kernels.quick_tanh_gelu
    monkeypatch.setattr(kernels, "_other_gelu_is_faster", lambda _: True)
    monkeypatch.setattr(kernels, "quick_tanh_gelu", lambda x: used.append(1) or quick(x))
    values = torch.cat([torch.linspace(-6, 6, 49), torch.tensor([-1e20, -50, 50, 1e20])]).to(dtype)
    with kernels.fast_kernels([layers], "fp32", CPU):
        found = layers[1](values)
    assert used
    torch.testing.assert_close(found, layers[1](values), atol=atol, rtol=rtol)


@needs_onednn
@pytest.mark.usefixtures("onednn_wins")
def test_siglips_pooling_does_not_copy_its_weight_for_every_token():
    extractor = tower("siglip")
    extractor.set_precision("bf16")
    with torch.profiler.profile(record_shapes=True) as profile:
        extractor.extract_all([PHOTO, PHOTO])
    shapes = [shape for event in profile.events() for shape in event.input_shapes]
    assert [144, 2, 128] in shapes  # Tokens, photos, width.
    assert [144, 128, 256] not in shapes
    assert [144, 128, 128] not in shapes


def test_a_missing_or_slower_kernel_gives_way():
    def missing():
        raise RuntimeError("not built with oneDNN")

    square = torch.ones(200, 200)
    assert kernels._gain(square.sum, missing) == 0
    assert kernels._gain(square.sum, lambda: square @ square @ square) < 1


def test_a_detectors_boxes_are_fp32_in_bf16(tiny_detr):
    detector = DetectorExtractor.create(str(tiny_detr))
    pixels = IMAGENET.pixels(PHOTO)[None]
    expected = detector.network(pixels)
    torch.testing.assert_close(detector.run(pixels)[:2], (expected.logits, expected.pred_boxes))
    with kernels.fast_kernels([detector.network], "bf16", CPU):
        boxes = detector.run(pixels)[1]
    torch.testing.assert_close(boxes, expected.pred_boxes, atol=0.02, rtol=0)


@needs_onednn
def test_int8_scales_each_token_alone_and_follows_the_weights():
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(256, 128).requires_grad_(False), torch.randn(2, 3, 256)
    tokens[0, 0], tokens[0, 1], tokens[0, 2] = 1000 * tokens[0, 0], 0, 1
    layer.weight[0] = 1  # With a token of ones, the sum that overflows first.
    for _ in range(2):
        with kernels.fast_kernels([layer], "int8", CPU):
            found = layer(tokens)
            assert torch.equal(layer(tokens[1:]), found[1:])
        errors = (found - layer(tokens)).norm(dim=-1) / layer(tokens).norm(dim=-1)
        assert 0 < errors.max() < 0.04
        layer.weight.neg_()


@needs_onednn
def test_stored_features_serve_every_precision_but_int8s_serve_only_int8(rooms, tmp_path):
    extractor = tower("blip")
    store = RegionStore.for_extractor(extractor, tmp_path)
    first, second = ({str(rooms / f"{n}_0.png"): "row"} for n in range(2))
    for precision, places, count in [
        ("bf16", first, 1),
        ("fp32", first, 1),
        ("int8", first | second, 2),
        ("int8", second, 2),
        ("fp32", second, 3),
    ]:
        extractor.set_precision(precision)
        store.provide(extractor, places)
        assert len(store) == count


def test_an_untuned_blip_answers_in_bf16_from_features_of_fp32(tiny_blip, rooms, tmp_path):
    data = read_examples(rooms / "validation.csv")[:6]
    plain, other = (
        IsvqaPredictor.from_pretrained(tiny_blip, "cpu", precision).predict(data, tmp_path)
        for precision in ("fp32", "bf16")
    )
    assert [own["score"] for own in plain] != [own["score"] for own in other]
    assert sum(a["answer"] == b["answer"] for a, b in zip(plain, other, strict=True)) >= 4


def test_folds_share_frozen_weights_and_their_fingerprint(tiny_blip, monkeypatch):
    monkeypatch.setattr(warm_start, "_WORTH_SKIPPING", 2**10)
    weights = warm_start.read_weights(tiny_blip, None, None)
    first, second, adapted = (
        IsvqaForQuestionAnswering.from_weights(weights, ["red", "no"], settings)
        for settings in ({"head_only": True}, {"head_only": True}, {"lora_rank": 2})
    )
    places = [{own.data_ptr() for own in m.parameters()} for m in (first, second, adapted)]
    frozen = first.backbone.frozen_reader().weights
    assert places[0] & places[1] == {own.data_ptr() for own in frozen}
    assert not places[0] & places[2]
    assert not first.head.classifier.weight.any()
    assert 0.01 < first.backbone.pooling.describe.weight.std() < 1

    content = b"".join(own.numpy().tobytes() for own in frozen)
    expected = hashlib.sha256(content).hexdigest()[:32]
    assert fingerprints.weights_fingerprint(frozen) == expected
    monkeypatch.setattr(fingerprints, "hashlib", None)
    assert fingerprints.weights_fingerprint(second.backbone.frozen_reader().weights) == expected
    second.train_words(True)
    assert second.backbone.words.weight.data_ptr() not in places[0]


def test_no_random_numbers_are_drawn_for_weights_that_are_loaded(tiny_blip, monkeypatch):
    weights = warm_start.read_weights(tiny_blip, None, None)
    monkeypatch.setattr(warm_start, "_WORTH_SKIPPING", weights.tensors[WORDS].numel())
    drawn = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func in (torch.ops.aten.normal_.default, torch.ops.aten.uniform_.default):
                drawn.append(args[0].shape)
            return func(*args, **kwargs or {})

    with Watch():
        IsvqaForQuestionAnswering.from_weights(weights, ["red", "no"], {"head_only": True})
    assert drawn
    assert weights.tensors[WORDS].shape not in drawn


def test_a_new_layer_of_a_loaded_shape_still_gets_its_random_start():
    source = warm_start.PretrainedWeights("x", {}, {"backbone.weight": torch.ones(256, 256)})

    def build():
        layers = {name: torch.nn.Linear(256, 256) for name in ("backbone", "head")}
        return torch.nn.ModuleDict(layers)

    # Uniform within 1/16 of zero.
    assert warm_start.build_for(source, build).head.weight.std().item() == pytest.approx(
        1 / 16 / 3**0.5, rel=0.05
    )


def test_the_default_store_loses_its_least_used_and_a_named_one_nothing(
    rooms, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "cache")
    extractor = BlobExtractor()

    def use(room, folder=None):
        store = RegionStore.for_extractor(extractor, folder)
        [key] = store.provide(extractor, {str(rooms / f"{room}_0.png"): "row"}).values()
        for shard in tmp_path.rglob("*.safetensors"):  # A minute passes.
            os.utime(shard, (shard.stat().st_mtime - 60,) * 2)
        return key

    keys = [use(0), use(1), use(0)]
    size = sum(shard.stat().st_size for shard in tmp_path.rglob("*.safetensors"))
    monkeypatch.setenv(caches.LIMIT_VARIABLE, str(1.2 * size / 1e9))
    keys.append(use(2))
    store = RegionStore.for_extractor(extractor)
    assert [key in store for key in keys] == [True, False, True, True]

    monkeypatch.setenv(caches.LIMIT_VARIABLE, "1e-9")
    named = [use(room, tmp_path / "own") for room in range(3)]
    assert all(key in RegionStore.for_extractor(extractor, tmp_path / "own") for key in named)
    assert use(1) in RegionStore.for_extractor(extractor)  # What a job needs stays.
    assert "needs more than the cache's" in caplog.text
    monkeypatch.setenv(caches.LIMIT_VARIABLE, "lots")
    with pytest.raises(IsvqaError, match="number of gigabytes"):
        use(1)


def test_a_cache_of_blobs_stops_growing_and_keeps_what_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv(caches.LIMIT_VARIABLE, "0.001")  # A quarter of it is 250 kB.
    cache, value = caches.BlobCache(tmp_path / "c.sqlite"), bytes(10_000)
    for hour in range(100):
        monkeypatch.setattr(caches, "_hour", lambda hour=hour: hour)
        cache.write({b"%d" % hour: value})
        assert cache.read([b"0"]) == {b"0": value}
    assert cache.read([b"1", b"99"]).keys() == {b"99"}
    assert cache.path.stat().st_size < 300_000
