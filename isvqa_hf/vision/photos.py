"""Opening photos as upright RGB, and naming them by their content."""

import hashlib
import io
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from tqdm.auto import tqdm

from isvqa_hf.data.problems import Problems
from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import PathLike
from isvqa_hf.limits import MAX_PHOTO_PIXELS

Photo: TypeAlias = PathLike | bytes | Image.Image

# Named, because Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


def open_photo(photo: Photo, place: str | None = None) -> Image.Image:
    """`place` is the row that names the photo, for messages."""
    with _opened(photo, place) as image:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white.
            upright = Image.fromarray((np.asarray(upright) >> 8).clip(0, 255).astype(np.uint8))
        if upright.has_transparency_data:
            paper = Image.new("RGBA", upright.size, "white")
            upright = Image.alpha_composite(paper, upright.convert("RGBA"))
        return upright.convert("RGB")


def is_blank(path: str) -> bool:
    """Whether it is a photo of one colour."""
    try:
        return open_photo(path).getcolors(maxcolors=1) is not None
    except IsvqaError:
        return False


def keys_by_content(places: Mapping[str, str], problems: Problems) -> dict[str, str]:
    """Each path's content hash. `places` has the row that names it, should it be no whole photo."""
    keys = {}
    for path, place in tqdm(places.items(), desc="Checking photos", unit="photo", delay=1):
        if not os.path.isfile(path):
            remedy = "Mend the path, or name the photos' folder with --image_root."
            problems.error("missing photo", place, f"there is no photo {path}. {remedy}")
            continue
        status = os.stat(path)
        try:
            keys[path] = _checked_hash(
                path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
        except IsvqaError as error:
            problems.error("unreadable photo", place, str(error))
    return keys


def photo_keys(places: Mapping[str, str]) -> dict[str, str]:
    problems = Problems()
    keys = keys_by_content(places, problems)
    problems.stop_on_errors()
    return keys


@lru_cache(maxsize=2**20)
def _checked_hash(path: str, version: tuple[int, ...]) -> str:
    """Cached by `version`, because a run asks once for the check and again for the store."""
    with _opened(path, None) as image:
        image.draft(None, (1, 1))  # A JPEG is then decoded at an eighth of its size.
        image.load()
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]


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
    except (OSError, SyntaxError, ValueError) as error:  # The last two are for a broken PNG.
        cause = getattr(error, "strerror", None) or error
        raise IsvqaError(f"{name} cannot be read ({cause}). Check the path and file.") from error


def _open(photo: Photo) -> AbstractContextManager[Image.Image]:
    if isinstance(photo, Image.Image):
        return nullcontext(photo)
    # Pillow warns from a size that is within our limit.
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(
            io.BytesIO(photo) if isinstance(photo, bytes) else photo, formats=_FORMATS
        )
