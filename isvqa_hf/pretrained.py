"""Opening other people's models through transformers."""

from collections.abc import Iterator
from contextlib import contextmanager

from safetensors import SafetensorError
from transformers.utils import logging

from isvqa_hf.errors import IsvqaError


@contextmanager
def loading(name: object) -> Iterator[None]:
    """Turn a failure into one message, and hush transformers' account of parts we never use."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except IsvqaError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise IsvqaError(
            f"{name} cannot be loaded ({cause}). Check the path, or the name and your connection."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
