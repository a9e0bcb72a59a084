"""Photos from phones, and from cameras of more than eight bits."""

import hashlib
import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from isvqa_hf import IsvqaError, RegionStore
from isvqa_hf.data.photos import keys_by_content, open_photo, photo_keys
from isvqa_hf.data.reading import Problems
from isvqa_hf.vision.extractors import BlobExtractor


def encoded(image, format, **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def row(values, dtype, format="TIFF", **options):
    return encoded(Image.fromarray(np.array([values], dtype)), format, **options)


def greys(photo):
    return np.asarray(open_photo(photo))[..., 0].ravel().tolist()


def tiff(data, width, bits, channels=1, order="<", compression=1):
    """One row of unsigned samples, in layouts that Pillow reads and does not write."""
    tags = {256: width, 257: 1, 258: bits, 259: compression, 262: 1 if channels == 1 else 2}
    tags |= {273: 122, 277: channels, 278: 1, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, v) for tag, v in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + data


def colour_png(pixels):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    kind = {3: 2, 4: 6}[len(pixels[0])]
    header = b"IHDR" + struct.pack(">IIBB3x", len(pixels), 1, 16, kind)
    data = b"IDAT" + zlib.compress(b"\0" + np.array(pixels, ">u2").tobytes())
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, data, b"IEND")))


@pytest.mark.parametrize(
    ("suffix", "format"), [("heic", "HEIF"), ("avif", "AVIF"), ("jfif", "JPEG")]
)
def test_phone_formats_open_upright_and_a_cut_file_gets_a_message(suffix, format, tmp_path):
    photo, exif = Image.new("RGB", (96, 64), "white"), Image.Exif()
    photo.paste("red", (64, 0, 96, 32))
    exif[0x0112] = 6  # A quarter turn clockwise: the top right corner goes to the bottom right.
    (path := tmp_path / f"a.{suffix}").write_bytes(encoded(photo, format, exif=exif.tobytes()))
    assert open_photo(path).size == (64, 96)
    assert open_photo(path).getpixel((50, 80)) == pytest.approx((255, 0, 0), abs=12)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(IsvqaError, match=f"row 2: .*a.{suffix}"):
        photo_keys({str(path): "row 2"})


@pytest.mark.parametrize(
    ("photo", "expected"),
    [
        (row([0, 100, 255], "u2", "PNG"), [0, 100, 255]),
        (row([0, 400, 1023], "u2", "PNG"), [0, 100, 255]),
        (row([0, 1600, 4095], "u2", "PNG"), [0, 100, 255]),
        (row([0, 1600, 2048], "u2"), [0, 100, 128]),  # A dimmer photo stays dimmer.
        (row([0, 25600, 65535], ">u2"), [0, 100, 255]),
        (row([-3, 1600, 4095], "i4"), [0, 100, 255]),
        (row([-2048, 0, 2048], "i4"), [64, 128, 192]),
        (tiff(struct.pack("<3I", 0, 100 << 24, 2**32 - 1), 3, 32), [0, 100, 255]),
        (tiff(bytes.fromhex("010100"), 2, 12), [1, 16]),  # It says 12 bits, so it is just dark.
        (row([0, 0.5, 1], "f4"), [0, 128, 255]),
        (row([-0.01, 0.25, 1.05], "f4"), [0, 64, 255]),
        (row([np.nan, 0.5, np.inf, -3e38], "f4"), [0, 128, 0, 0]),
        (row([-1, 0, 1], "f4"), [0, 128, 255]),
        (row([0, 100.7, 255], "f4"), [0, 100, 255]),
        (row([0, 1600, 4095], "f4"), [0, 100, 255]),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_deep_grey_is_scaled_by_its_usual_range(photo, expected):
    assert greys(photo) == greys(Image.open(io.BytesIO(photo))) == expected


@pytest.mark.parametrize("shift", [2, 4, 8])
def test_deep_colour_is_scaled_too(shift):
    expected = [[255, 100, 0], [1, 2, 3]]
    values = np.array(expected) << shift
    little, big = values.astype("<u2").tobytes(), values.astype(">u2").tobytes()
    files = [colour_png(values), tiff(little, 2, 16, 3), tiff(big, 2, 16, 3, ">")]
    files.append(tiff(zlib.compress(big), 2, 16, 3, ">", compression=8))
    for file in files:
        assert np.asarray(open_photo(file))[0].tolist() == expected
    see_through = colour_png(np.c_[values, [65535, 0]])
    assert np.asarray(open_photo(see_through))[0].tolist() == [expected[0], [255] * 3]


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_deep_photos_are_turned_upright_once(format):
    (exif := Image.Exif())[0x0112] = 3
    assert greys(row([0, 1600, 4095], "u2", format, exif=exif)) == [255, 100, 0]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 65535), max_size=8), st.integers(4096, 65535))
def test_sixteen_bit_photos_keep_their_high_byte(values, peak):
    assert greys(row([*values, peak], "u2", "PNG")) == [v >> 8 for v in (*values, peak)]


def test_features_of_a_photo_read_as_black_are_not_served_and_others_are_kept(tmp_path):
    extractor, keys = BlobExtractor(), {}
    store = RegionStore.for_extractor(extractor, tmp_path / "store")
    for bits in (12, 16):
        (path := tmp_path / f"{bits}.png").write_bytes(row([2**bits - 1], "u2", "PNG"))
        keys[str(path)] = hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    store.add(dict.fromkeys(keys.values(), extractor(Image.new("RGB", (1, 1)))))
    twelve, sixteen = store.provide(extractor, dict.fromkeys(keys, "row")).values()
    assert store[twelve].features[0, -1] == (255 - 128) / 64
    assert sixteen == keys[str(tmp_path / "16.png")]


@pytest.mark.parametrize(("peaks", "is_mixed"), [((4000, 1100), False), ((4000, 900), True)])
def test_photos_on_different_scales_are_pointed_out(peaks, is_mixed, tmp_path):
    for peak in peaks:
        (tmp_path / f"{peak}.png").write_bytes(row([peak], "u2", "PNG"))
    keys_by_content({str(path): "row" for path in tmp_path.iterdir()}, problems := Problems())
    assert [problem.kind for problem in problems] == ["mixed bit depths"] * is_mixed
