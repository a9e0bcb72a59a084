import io
import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from isvqa_hf import IsvqaError, RegionSet, RegionStore
from isvqa_hf.data.photos import open_photo, photo_keys
from isvqa_hf.vision.extractors import EXTRACTORS, BlobExtractor, GridExtractor, create_extractor


@pytest.fixture(params=EXTRACTORS)
def extractor(request, tiny_dino, tiny_detr, tiny_vlm, tiny_blip):
    towers = {"image_tokens": tiny_vlm, "blip_patches": tiny_blip}
    if request.param in towers:
        return create_extractor(request.param, str(towers[request.param]))
    if request.param == "patches":
        return create_extractor(request.param, str(tiny_dino), grid_cells=48)
    networks = {"grid": tiny_dino, "detector": tiny_detr}.items()
    return create_extractor(
        request.param, *(part in request.param and str(n) for part, n in networks)
    )


def drawing(color="red", size=(80, 60)):
    photo = Image.new("RGB", size, "white")
    ImageDraw.Draw(photo).rectangle((60, 0, 79, 9), color)
    return photo


def test_path_bytes_and_image_give_equal_features(extractor, tmp_path):
    drawing().save(tmp_path / "a.png")
    sources = tmp_path / "a.png", (tmp_path / "a.png").read_bytes(), drawing()
    first, *others = (extractor(open_photo(source)) for source in sources)
    assert first.features.shape == (len(first.boxes), extractor.feature_size)
    assert all(np.array_equal(first.features, other.features) for other in others)


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
def test_extreme_shapes_give_a_bounded_number_of_regions(extractor, size):
    regions = extractor(Image.new("RGB", size))
    assert 1 <= len(regions.boxes) <= 64
    assert np.isfinite(regions.features).all()


def test_extractor_reloads_with_its_identity(extractor, tmp_path):
    extractor.save_weights(tmp_path)
    reloaded = type(extractor).load(tmp_path, json.loads(json.dumps(extractor.settings)))
    assert reloaded.identity == extractor.identity
    assert np.array_equal(reloaded(drawing()).features, extractor(drawing()).features)


def test_store_gives_back_what_was_extracted(extractor, tmp_path):
    regions = extractor(drawing())
    assert len(regions.detections) == (len(regions.boxes) if extractor.object_names else 0)
    assert {found.label for found in regions.detections if found} <= set(extractor.object_names)
    RegionStore(tmp_path, extractor.identity).add({"key": regions})
    stored = RegionStore(tmp_path, extractor.identity)["key"]
    assert stored.detections == regions.detections
    assert stored.features.dtype == np.float16
    assert np.array_equal(stored.features, regions.features)


def test_grid_boxes_lie_on_their_pixels_and_the_corner_is_not_cropped(tiny_dino):
    regions = GridExtractor.create(str(tiny_dino))(drawing("black"))
    assert len(regions.boxes) == 49
    assert regions.boxes[0].tolist() == [0, 0, 1, 1]
    darkest = np.argsort(regions.features[:, -1])[:2]
    expected = [[0.75, 0, 0.875, 1 / 6], [0.875, 0, 1, 1 / 6]]
    np.testing.assert_allclose(regions.boxes[np.sort(darkest)], expected, atol=1e-6)


def test_blob_box():
    np.testing.assert_allclose(BlobExtractor()(drawing()).boxes[1], [0.75, 0, 1, 1 / 6], atol=1e-6)


def encoded(image, **options):
    buffer = io.BytesIO()
    image.save(buffer, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("image", "pixel"),
    [
        (Image.new("I;16", (4, 4), 128 * 256), (128, 128, 128)),
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), (255, 255, 255)),
        (Image.new("L", (4, 4), 7), (7, 7, 7)),
        (Image.new("LA", (4, 4), (7, 255)), (7, 7, 7)),
        (Image.new("1", (4, 4), 1), (255, 255, 255)),
        (Image.new("RGB", (4, 4), (200, 10, 10)).quantize(), (200, 10, 10)),
    ],
)
def test_modes_become_rgb(image, pixel):
    assert open_photo(encoded(image, format="PNG")).getpixel((0, 0)) == pixel


@pytest.mark.parametrize(
    ("mode", "value", "format", "pixel"),
    [
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("RGB", (255, 0, 0), "WEBP", (255, 0, 0)),
        ("I", 128 * 256, "TIFF", (128, 128, 128)),
    ],
)
def test_other_formats_keep_their_colour(mode, value, format, pixel):
    photo = open_photo(encoded(Image.new(mode, (8, 8), value), format=format))
    assert photo.getpixel((4, 4)) == pytest.approx(pixel, abs=3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_rotated_photo_is_the_same_from_path_bytes_and_object(format, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # A quarter turn clockwise: the top right corner goes to the bottom right.
    (path := tmp_path / "photo").write_bytes(encoded(drawing(), format=format, exif=exif))
    with Image.open(path) as image:
        first, *others = map(open_photo, (path, path.read_bytes(), image))
    assert first.getpixel((55, 70)) == pytest.approx((255, 0, 0), abs=30)
    assert all(other.tobytes() == first.tobytes() for other in others)


@pytest.mark.parametrize("side", [10_001, 20_000])
def test_huge_photo_is_refused(side):
    with pytest.raises(IsvqaError, match="100 megapixels"):
        open_photo(encoded(Image.new("1", (side, 10_000)), format="PNG"))


def test_a_file_that_is_no_photo_names_its_row(tmp_path):
    (tmp_path / "a.jpg").write_text("hello")
    with pytest.raises(IsvqaError, match=r"t\.csv, row 4: .*a\.jpg is not a photo"):
        photo_keys({str(tmp_path / "a.jpg"): "t.csv, row 4"})


class CountingExtractor(BlobExtractor):
    calls = 0

    def __call__(self, photo):
        self.calls += 1
        return super().__call__(photo)


def fill(folder, paths):
    extractor = CountingExtractor()
    store = RegionStore.for_extractor(extractor, folder)
    places = dict.fromkeys(map(str, paths), "row")
    store.fill(extractor, photo_keys(places), places)
    return store, extractor.calls


def test_store_extracts_each_content_once(tmp_path):
    paths = [tmp_path / name for name in ("a.png", "copy.png", "b.png")]
    for path, color in zip(paths, ("red", "red", "blue"), strict=True):
        drawing(color).save(path)
    assert fill(tmp_path / "store", paths)[1] == 2
    assert fill(tmp_path / "store", paths)[1] == 0
    drawing("green").save(paths[0])
    store, calls = fill(tmp_path / "store", paths)
    assert (calls, len(store)) == (1, 3)

    [key] = photo_keys({str(paths[0]): "row"}).values()
    expected = BlobExtractor()(drawing("green"))
    assert np.array_equal(pickle.loads(pickle.dumps(store))[key].features, expected.features)


def test_a_photo_cut_short_is_found_before_extraction(tmp_path):
    cut = encoded(Image.effect_noise((99, 99), 50), format="JPEG")[:2000]
    (tmp_path / "cut.jpg").write_bytes(cut)
    with pytest.raises(IsvqaError, match=r"row 2: .*cut\.jpg cannot be read"):
        photo_keys({str(tmp_path / "cut.jpg"): "row 2"})


def test_store_keeps_arrays_that_are_not_contiguous(tmp_path):
    features = np.arange(6, dtype=np.float16).reshape(3, 2).T
    store = RegionStore(tmp_path, {"name": "any"})
    store.add({"key": RegionSet.of_photo(features, np.zeros((2, 4)))})
    assert store["key"].features.tolist() == [[0, 2, 4], [1, 3, 5]]


def test_other_weights_are_refused_at_equal_width(tiny_dino, tmp_path):
    RegionStore.for_extractor(GridExtractor.create(str(tiny_dino)), tmp_path)
    other = GridExtractor.create(str(tiny_dino))
    with torch.no_grad():
        next(other.network.parameters()).add_(1)
    with pytest.raises(IsvqaError, match="one extractor"):
        RegionStore.for_extractor(other, tmp_path)


def test_newer_or_damaged_stores_are_refused(tmp_path):
    RegionStore(tmp_path, {})
    (tmp_path / "regions-1.safetensors").write_bytes(b"cut")
    with pytest.raises(IsvqaError, match="damaged"):
        RegionStore(tmp_path, {})
    (tmp_path / "store.json").write_text('{"format_version": 2, "extractor": {}}')
    with pytest.raises(IsvqaError, match="Upgrade"):
        RegionStore(tmp_path, {})
