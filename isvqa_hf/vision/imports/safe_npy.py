"""`.npy` files that may hold a pickle, read without running anything that they name."""

import codecs
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_FEATURE_BYTES


def read_npy(path: Path) -> Any:
    """An array of numbers, or a dictionary of such arrays and plain values."""
    if path.stat().st_size > MAX_FEATURE_BYTES:
        raise IsvqaError(f"{path}: over {MAX_FEATURE_BYTES:,} bytes. Give one photo a file.")
    try:
        with path.open("rb") as file:
            is_first_version = npy.read_magic(file) == (1, 0)
            read_header = (
                npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            )
            shape, is_fortran, dtype = read_header(file)
            if not dtype.hasobject:
                return _numbers(file.read(), dtype, shape, is_fortran)
            [content] = _Unpickler(file, encoding="latin1").load().content
            return {name: getattr(value, "content", value) for name, value in content.items()}
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise IsvqaError(
            f"{path}: not a .npy file of arrays and plain values ({str(error)[:120]}). "
            "Copy or extract it again."
        ) from error


def _numbers(data: bytes | str, dtype: np.dtype[Any], shape: Any, is_fortran: bool = False) -> Any:
    if dtype.kind not in "biufUS":
        raise ValueError(f"it holds {dtype}")
    raw = data.encode("latin1") if isinstance(data, str) else data  # Python 2 wrote text.
    return np.frombuffer(raw, dtype).reshape(shape, order="F" if is_fortran else "C")


# numpy's own constructors would let a pickle choose memory addresses, so these stand in for them.
class _Dtype:
    def __init__(self, name: str, *options: object) -> None:
        self.dtype = np.dtype(str(name))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *placeholders: object) -> None:
        self.content: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, is_fortran, data = state
        self.content = (
            data if kind.dtype.hasobject else _numbers(data, kind.dtype, shape, is_fortran)
        )


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = {
            "numpy.ndarray": _Array,
            "numpy.dtype": _Dtype,
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy.core.multiarray.scalar": lambda kind, data: _numbers(
                data, kind.dtype, ()
            ).item(),
            "collections.OrderedDict": OrderedDict,
            "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
        }
        if (found := known.get(f"{module.replace('._core', '.core')}.{name}")) is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not run")
        return found
