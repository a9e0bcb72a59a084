"""The grid on each family of image encoder, and what an extractor declares."""

import json

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from scipy import stats

from isvqa_hf import IsvqaError, RegionExtractor, RegionSet, RegionStore
from isvqa_hf.vision.choice import choose_extractor
from isvqa_hf.vision.extractors import (
    EXTRACTORS,
    BlankExtractor,
    BlobExtractor,
    GridExtractor,
    ImportedFeatures,
    PatchExtractor,
    extractor_class,
    register_extractor,
)
from isvqa_hf.vision.extractors.network import ImageFormat

LAYERS = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
LAYERS |= {"num_attention_heads": 2}
VISION = LAYERS | {"patch_size": 4, "image_size": 16}
SQUARE = {"height": 16, "width": 16}


def noise(width, height):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    return Image.fromarray(pixels)


def published(family, folder, layers=1):
    """In the layout of the public checkpoints: with a text tower or a classifier."""
    torch.manual_seed(0)
    vision = VISION | {"num_hidden_layers": layers}
    if family == "vit":
        model = hf.ViTForImageClassification(hf.ViTConfig(**vision))
        processor = hf.ViTImageProcessorPil(size=SQUARE)
    elif family == "clip":
        model = hf.CLIPModel(hf.CLIPConfig(text_config=LAYERS, vision_config=vision))
        processor = hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=SQUARE)
    else:
        model = hf.SiglipModel(hf.SiglipConfig(text_config=LAYERS, vision_config=vision))
        processor = hf.SiglipImageProcessorPil(size=SQUARE)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval().vit if family == "vit" else model.eval().vision_model, processor


@pytest.mark.parametrize("family", ["vit", "clip", "siglip"])
@torch.no_grad()
def test_the_grid_is_transformers_own_forward_and_survives_saving(family, tmp_path):
    tower, processor = published(family, tmp_path / "theirs")
    output = tower(**processor(noise(16, 16), return_tensors="pt"))
    tokens = output.last_hidden_state[0]
    whole = tokens[0] if family == "vit" else output.pooler_output[0]
    patches = (tower.post_layernorm(tokens) if family == "clip" else tokens)[-16:].view(4, 4, 8)

    grid = GridExtractor.create(str(tmp_path / "theirs"), grid_cells=4)
    features = grid(noise(16, 16)).features[:, :8]
    np.testing.assert_allclose(features[0], whole, atol=2e-3)
    np.testing.assert_allclose(features[2], patches[:2, 2:].mean((0, 1)), atol=2e-3)

    grid.save_weights(tmp_path / "ours")
    again = extractor_class("grid").load(tmp_path / "ours", json.loads(json.dumps(grid.settings)))
    assert again.identity == grid.identity
    wide = grid(noise(90, 20))
    assert wide.boxes[1].tolist() == [0, 0, 0.25, 1]
    assert np.array_equal(again(noise(90, 20)).features, wide.features)


@pytest.mark.parametrize("family", ["vit", "clip", "siglip"])
@torch.no_grad()
def test_patches_come_from_three_quarters_of_the_depth_and_three_layers_are_summarised(
    family, tmp_path
):
    tower, processor = published(family, tmp_path / "theirs", layers=4)
    output = tower(**processor(noise(16, 16), return_tensors="pt"), output_hidden_states=True)
    half, most = (stats.zscore(output.hidden_states[n][0, -16:].numpy(), 1) for n in (2, 3))
    whole = output.last_hidden_state[0, 0] if family == "vit" else output.pooler_output[0]

    patches = PatchExtractor.create(str(tmp_path / "theirs"), grid_cells=16)
    features = patches(noise(16, 16)).features
    expected = [whole, half.mean(0), half.std(0, ddof=1), half.max(0), half.min(0), most.mean(0)]
    np.testing.assert_allclose(features[[0, 6, 7, 8, 9, 11]], expected, atol=1e-2)
    np.testing.assert_allclose(features[15:], most, atol=1e-2)

    patches.save_weights(tmp_path / "ours")
    assert PatchExtractor.load(tmp_path / "ours", patches.settings).identity == patches.identity
    with pytest.raises(IsvqaError, match="other layers"):
        PatchExtractor.load(tmp_path / "ours", patches.settings | {"inner_layers": [1]})


def test_statistics_are_never_guessed_for_an_encoder_that_needs_its_own(tmp_path):
    published("siglip", tmp_path)
    assert ImageFormat.from_pretrained(str(tmp_path)) == ImageFormat((0.5,) * 3, (0.5,) * 3, 16)
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(IsvqaError, match="image processor"):
        GridExtractor.create(str(tmp_path))


def test_dinov2_keeps_its_identity_unless_its_statistics_are_its_own(tiny_dino, tmp_path):
    bare = GridExtractor.create(str(tiny_dino))
    assert bare.settings == {"cells": 48, "patches_per_side": 3}
    bare.save_weights(tmp_path)
    usual = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    hf.BitImageProcessorPil(**usual).save_pretrained(tmp_path)
    assert GridExtractor.create(str(tmp_path)).identity == bare.identity
    hf.BitImageProcessorPil(image_mean=[0.5] * 3, image_std=[0.25] * 3).save_pretrained(tmp_path)
    own = GridExtractor.create(str(tmp_path))
    assert own.identity != bare.identity
    assert own.pixels(Image.new("RGB", (9, 9), "white")).unique().tolist() == [2]


@pytest.fixture
def plug_in():
    @register_extractor
    class Thumbnail(RegionExtractor):
        name, flags, feature_size = "thumbnail", ("image_size",), 3

        def __init__(self, image_size=1):
            self.side = image_size

        @classmethod
        def create(cls, *, image_size=1):
            return cls(image_size)

        @property
        def settings(self):
            return {"image_size": self.side}

        def __call__(self, photo):
            colors = np.array(photo.resize((self.side, self.side)), np.float16).reshape(-1, 3)
            return RegionSet.of_photo(colors, np.tile([0, 0, 1, 1], (len(colors), 1)))

    yield
    del EXTRACTORS["thumbnail"]


def test_a_plug_in_gets_its_flag_and_a_store_remembers_it(plug_in, isvqa, tmp_path):
    noise(9, 9).save(tmp_path / "a.png")
    extract = ["extract", "--photos", tmp_path / "a.png", "--region_store", tmp_path / "s"]
    assert "only for --extractor" in isvqa(*extract, "--extractor=blobs", "--image_size=3").error
    assert isvqa(*extract, "--extractor=thumbnail", "--image_size=3", "--json").json["added"] == 1
    assert choose_extractor(None, "grid", str(tmp_path / "s")).side == 3
    assert "one extractor" in isvqa(*extract, "--image_size", 2).error


def test_the_combined_extractor_takes_grid_cells(tiny_dino, tiny_detr, tmp_path):
    choice = None, "grid", str(tmp_path), str(tiny_dino), str(tiny_detr)
    RegionStore.for_extractor(choose_extractor(*choice, grid_cells=6), tmp_path)
    assert choose_extractor(*choice).settings["grid"]["cells"] == 6


def test_regions_of_a_set_keep_the_cameras_numbers():
    red, blue = (Image.new("RGB", (9, 9), color) for color in ("red", "blue"))
    regions = BlobExtractor().regions_of([red, None, blue])
    assert (regions.views.tolist(), regions.view_count) == ([0, 2], 3)
    assert regions.features[:, -3:].argmax(1).tolist() == [0, 2]
    assert BlankExtractor().regions_of(["absent.jpg"]).features.tolist() == [[0]]
    with pytest.raises(IsvqaError, match="imported features"):
        ImportedFeatures("mmf", 4).regions_of(["absent.jpg"])
