"""Opening photos as upright RGB, and naming them by their content.

Most files of more than eight bits a sample do not say how much of their range they use: a 12-bit
camera writes 0 to 4,095 into a 16-bit PNG. Stretching each image to its own brightest pixel would
erase every difference in brightness between photos. Each is given the smallest of a few usual
ranges that holds it instead, so that all photos of one range share one scale.
"""

import hashlib
import io
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from huggingface_hub import cached_assets_path
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, SAMPLEFORMAT
from pillow_heif import register_heif_opener
from tqdm.auto import tqdm

from isvqa_hf.data.photo_paths import file_and_page, page_numbers, with_pages
from isvqa_hf.data.reading import Problems
from isvqa_hf.errors import IsvqaError, cause_of
from isvqa_hf.limits import MAX_PHOTO_PIXELS
from isvqa_hf.records import Example, check_image_set
from isvqa_hf.utils.files import PathLike, atomic_write

# There is no range of 14 bits: it is visible on the scale of 16, and so is a dim 16-bit photo.
_INTEGER_RANGES = (2**8, 2**10, 2**12, 2**16, 2**24, 2**32)
_FLOAT_RANGES = (1, 2**4, *_INTEGER_RANGES)
_FLOAT_OVERSHOOT = 1.25  # Resampling and sharpening leave floats a little past white.
_NEGATIVE_NOISE = 1 / 16  # Of the range. Values further below zero are signal.


class DeepSamples(NamedTuple):
    """An image's samples, with the values that stand for black and for just past white."""

    values: NDArray[Any]
    black: int
    white: int

    @property
    def is_plain(self) -> bool:
        """Whether this is the type's ordinary range: 16 bits for integers, and 8 for floats."""
        return (self.black, self.white) == (0, 2**8 if self.values.dtype.kind == "f" else 2**16)

    def to_eight_bits(self) -> Image.Image:
        levels = (self.values.astype(np.float32) - self.black) * (256 / (self.white - self.black))
        return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def grey_samples(image: Image.Image) -> DeepSamples | None:
    """None for the modes of eight bits or fewer."""
    if not image.mode.startswith(("I", "F")):
        return None
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if tags.get(BITSPERSAMPLE) == (12,):
        return DeepSamples(values, 0, 2**12)
    if image.format == "HEIF":  # Its decoder has scaled it by the depth that the file states.
        return DeepSamples(values, 0, 2**16)
    if tags.get(BITSPERSAMPLE) == (32,) and tags.get(SAMPLEFORMAT, (1,)) == (1,):
        values = values.view(np.uint32)  # Pillow has only signed integers of this size.
    return in_usual_range(values)


def in_usual_range(values: NDArray[Any]) -> DeepSamples:
    is_float = values.dtype.kind == "f"
    if is_float:  # NaN, infinity and huge numbers mark pixels that have no measurement.
        values = np.where(np.abs(values) < _FLOAT_RANGES[-1], values, 0)
    lowest = float(values.min())
    peak = max(float(values.max()), -lowest)
    if is_float:
        white = next(top for top in _FLOAT_RANGES if peak < top * _FLOAT_OVERSHOOT)
    else:
        white = next(top for top in _INTEGER_RANGES if peak < top)
    return DeepSamples(values, -white if lowest < -_NEGATIVE_NOISE * white else 0, white)


def swap_sample_bytes(image: Any) -> bool:
    """Make an unloaded image of 16-bit colour decode its low bytes. False for any other image.

    Pillow keeps only the high byte of such samples, which is nearly zero in 10- and 12-bit data.
    """
    tiles = []
    for tile in getattr(image, "tile", ()):
        layout, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        channels, _, order = str(layout).partition(";16")
        if channels not in ("RGB", "RGBA", "RGBX") or order not in ("B", "L", "N"):
            return False
        is_little = order == "L" or (order == "N" and np.little_endian)
        swapped = f"{channels};16{'B' if is_little else 'L'}"
        tiles.append(tile._replace(args=(swapped, *rest) if rest else swapped))
    if tiles:
        image.tile = tiles
    return bool(tiles)


Photo: TypeAlias = PathLike | bytes | Image.Image

register_heif_opener()

# Named, because Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "GIF", "TIFF")
_HEADROOM = 2  # So that the extractor's own, finer filter still decides the pixels.
_PHOTOS_PER_BATCH, _DECODERS = 16, 8


def photo_set(images: Photo | Sequence[Photo | None]) -> Sequence[Photo | None]:
    """One photo is a set of one, and each page of a TIFF file is a photo."""
    photos = [images] if isinstance(images, str | os.PathLike | bytes | Image.Image) else images
    photos = [page for photo in photos for page in _pages_of(photo)]
    check_image_set(photos, "The image set")
    return photos


def _pages_of(photo: Photo | None) -> Sequence[Photo | None]:
    if isinstance(photo, str | os.PathLike):
        pages = with_pages([os.fspath(photo)])
        return pages if len(pages) > 1 else [photo]
    if not isinstance(photo, bytes) or len(numbers := page_numbers(io.BytesIO(photo))) < 2:
        return [photo]
    check_image_set(numbers, "The TIFF file")
    return [open_photo(_Page(photo, number)) for number in numbers]


class _Page(bytes):
    """A TIFF file's content, of which one page is meant."""

    number: int

    def __new__(cls, content: bytes, number: int) -> "_Page":
        page = super().__new__(cls, content)
        page.number = number
        return page


def fingerprint(photo: Photo) -> bytes:
    """Equal only for photos that open alike. A file is read, and not decoded."""
    if isinstance(photo, bytes):
        return hashlib.sha256(photo).digest()
    if isinstance(photo, Image.Image):
        upright = open_photo(photo)
        return hashlib.sha256(b"%d %d " % upright.size + upright.tobytes()).digest()
    with _opened(photo, None):
        return _file_digest(os.fspath(photo))


def _file_digest(path: str) -> bytes:
    """A first page has its file's digest, under which stores hold its features."""
    name, page = file_and_page(path)
    with open(name, "rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(b"page %d" % page if page and page > 1 else b"")
    return digest.digest()


def open_photo(
    photo: Photo, place: str | None = None, needed_side: int | None = None
) -> Image.Image:
    """`place` is the row that names the photo, for messages.

    With `needed_side`, a large photo comes smaller, and of a JPEG only that much is decoded.
    """
    with _opened(photo, place) as image:
        side = _HEADROOM * needed_side if needed_side else min(image.size)
        if image is not photo:  # The caller's own image must stay as it is.
            _decode_less(image, side)
        upright = ImageOps.exif_transpose(_in_eight_bits(image, _deep_samples(photo, image)))
        if upright.has_transparency_data:
            paper = Image.new("RGBA", upright.size, "white")
            upright = Image.alpha_composite(paper, upright.convert("RGBA"))
        return upright.convert("RGB").reduce(max(min(upright.size) // side, 1))


def stored_size(path: PathLike) -> tuple[int, int]:
    """Width and height as Pillow opens the file, before any EXIF rotation."""
    with _opened(path, None) as image:
        return image.size


def open_in_batches(
    photos: Sequence[tuple[str, str]], needed_side: int | None
) -> Iterator[list[Image.Image]]:
    """Paths with their places. Threads decode the next batch while the caller works on this one.

    A broken photo raises only after every photo before it has been given.
    """
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _DECODERS)) as pool:

        def begin(start: int) -> list[Future[Image.Image]]:
            lot = photos[start : start + _PHOTOS_PER_BATCH]
            return [pool.submit(open_photo, *photo, needed_side) for photo in lot]

        ahead = begin(0)
        for start in range(0, len(photos), _PHOTOS_PER_BATCH):
            batch, ahead = ahead, begin(start + _PHOTOS_PER_BATCH)
            whole = list(takewhile(lambda job: not job.exception(), batch))
            yield [job.result() for job in whole]
            if len(whole) < len(batch):
                batch[len(whole)].result()


def is_blank(path: str) -> bool:
    """Whether it is a photo of one colour."""
    try:
        return open_photo(path).getcolors(maxcolors=1) is not None
    except IsvqaError:
        return False


def keys_by_content(places: Mapping[str, str], problems: Problems) -> dict[str, str]:
    """Each path's content hash. `places` has the row that names it, should it be no whole photo."""
    keys = {}
    ranges: dict[str | None, str] = {}  # Each with the first photo that has it.
    for path, place in tqdm(places.items(), desc="Checking photos", unit="photo", delay=1):
        if not os.path.isfile(file := file_and_page(path)[0]):
            remedy = "Mend the path, or name the photos' folder with --image_root."
            problems.error("missing photo", place, f"there is no photo {path}. {remedy}")
            continue
        status = os.stat(file)
        try:
            keys[path], value_range = _checked_key(
                path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
        except IsvqaError as error:
            problems.error("unreadable photo", place, str(error))
        else:
            ranges.setdefault(value_range, path)
    ranges.pop(None, None)
    if len(ranges) > 1:
        (first, one), (second, other), *_ = ranges.items()
        problems.warning(
            "mixed bit depths",
            places[other],
            f"{other} is read on a scale of {second} and {one} on one of {first}, so their "
            "brightness cannot be compared. If that matters, convert all to 8 bits on one scale.",
        )
    return keys


def photo_keys(places: Mapping[str, str]) -> dict[str, str]:
    problems = Problems()
    keys = keys_by_content(places, problems)
    problems.stop_on_errors()
    return keys


@lru_cache(maxsize=2**20)
def _checked_key(path: str, version: tuple[int, ...]) -> tuple[str, str | None]:
    """The key, and the range of its values if the photo has more than eight bits.

    Cached by `version`, because a run asks once for the check and again for the store.
    """
    with _opened(path, None) as image:
        _decode_less(image, 1)
        samples = _deep_samples(path, image)
        image.load()
        key = _file_digest(path).hex()[:32]
    if samples is None:
        return key, None
    # Under the bare hash, a store may hold the features of this file read on the plain scale.
    scale = "" if samples.is_plain else f"-{samples.black}to{samples.white}"
    return key + scale, f"{samples.black:,} to {samples.white:,}"


def _decode_less(image: Image.Image, side: int) -> None:
    """A JPEG can be decoded at down to an eighth of its size. A HEIF would give its thumbnail."""
    if isinstance(image, JpegImageFile):
        image.draft(None, (side, side))


def _deep_samples(photo: Photo, image: Image.Image) -> DeepSamples | None:
    """Those of `image`, which was opened from `photo`. None if it has eight bits or fewer."""
    if image is photo or image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "TIFF"):
        return grey_samples(image)
    with _open(photo) as low_bytes:
        if not swap_sample_bytes(low_bytes):
            return None
        values = np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes)
    return in_usual_range(values[..., :3])


def _in_eight_bits(image: Image.Image, samples: DeepSamples | None) -> Image.Image:
    if samples is None or (samples.is_plain and samples.values.ndim == 3):
        return image
    converted = samples.to_eight_bits()
    converted.getexif()[Base.Orientation] = image.getexif().get(Base.Orientation, 1)
    if image.mode == "RGBA":
        converted.putalpha(image.getchannel("A"))
    return converted


@contextmanager
def _opened(photo: Photo, place: str | None) -> Iterator[Image.Image]:
    name = "the photo" if isinstance(photo, bytes | Image.Image) else str(photo)
    name = f"{place}: {name}" if place else name
    too_large = IsvqaError(f"{name} has over {MAX_PHOTO_PIXELS // 10**6} megapixels. Shrink it.")
    try:
        with _open(photo) as image:
            if image.width * image.height > MAX_PHOTO_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise IsvqaError(f"{name} is not a photo. Use one of: {', '.join(_FORMATS)}.") from error
    except IsvqaError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError) as error:
        # Each decoder has its own kind of error for a broken file.
        cause = cause_of(error)
        raise IsvqaError(f"{name} cannot be read ({cause}). Check the path and file.") from error


@contextmanager
def _open(photo: Photo) -> Iterator[Image.Image]:
    if isinstance(photo, Image.Image):
        yield photo
        return
    file, page = (
        (io.BytesIO(photo), getattr(photo, "number", None))
        if isinstance(photo, bytes)
        else file_and_page(os.fspath(photo))
    )
    # Pillow warns from a size that is within our limit.
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(file, formats=_FORMATS)
    with image:
        if page:
            image.seek(page - 1)
        yield image


_SIDE, _GREY = 448, (128, 128, 128)


def with_blank_photos(examples: Sequence[Example], folder: Path | None = None) -> list[Example]:
    """The picture is written into `folder`, by default one in the Hugging Face cache."""
    blank = (folder or cached_assets_path("isvqa_hf", "photos")).absolute() / "blank_photo.png"
    if not blank.exists():
        with atomic_write(blank) as draft:
            Image.new("RGB", (_SIDE, _SIDE), _GREY).save(draft, "PNG")
    return [replace(e, images=tuple(path and str(blank) for path in e.images)) for e in examples]
