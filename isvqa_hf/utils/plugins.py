"""Parts that are chosen by name, and loading the plug-ins that bring more of them.

A model folder never brings a plug-in.
"""

import sys
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from isvqa_hf.errors import IsvqaError, cause_of, did_you_mean

ENTRY_POINT = "isvqa_hf.plugins"


def load_installed_plugins() -> None:
    for entry in entry_points(group=ENTRY_POINT):
        try:
            entry.load()
        except ImportError as error:
            raise IsvqaError(
                f"The plug-in {entry.name} cannot be imported ({cause_of(error)}). "
                "Install what it needs, or uninstall it."
            ) from error


def load_plugin_file(name: str, flag: str = "--plugin ") -> ModuleType:
    """Import a Python file as the module of its own name. Its own faults keep their traceback."""
    path = Path(name).expanduser().resolve()
    spec = spec_from_file_location(path.stem, path) if path.is_file() else None
    if spec is None or spec.loader is None:
        raise IsvqaError(f"{flag}{name}: there is no such .py file. Check the path.")
    if (loaded := sys.modules.get(path.stem)) is not None:
        if getattr(loaded, "__file__", None) != str(path):
            raise IsvqaError(f"{flag}{name}: another module is named {path.stem}. Rename it.")
        return loaded
    module = sys.modules[path.stem] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[path.stem]
        raise
    return module


def plugin_of(part: type) -> str | None:
    """The name of the package or file that defines a class, unless that is this package."""
    package = part.__module__.partition(".")[0]
    return None if package == __name__.partition(".")[0] else package


Part = TypeVar("Part", bound=type)


class Registry(dict[str, Part]):
    """Classes by their `name` attribute."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def register(self, part: Part) -> Part:
        self[self.free_name(part)] = part
        return part

    def free_name(self, part: Part) -> str:
        name: Any = vars(part).get("name")
        if not isinstance(name, str) or not name:
            raise IsvqaError(f'The {self.kind} {part.__name__} has no name. Add name = "...".')
        if name in self and _origin(self[name]) != _origin(part):  # A notebook cell may run twice.
            raise IsvqaError(
                f"The {self.kind} name {name!r} is taken by {_origin(self[name])}. Choose another."
            )
        return name

    def has(self, name: str) -> bool:
        """Installed plug-ins are imported only once a name is not found without them."""
        if name not in self:
            load_installed_plugins()
        return name in self

    def require(self, name: str, plugin: str | None) -> Part:
        """The class for a part of a saved model, which says what plug-in the part came from."""
        if plugin and not self.has(name):
            raise IsvqaError(
                f"The model's {self.kind} {name!r} comes from the plug-in {plugin!r}, which is not "
                "loaded. Install it, or name its file with --plugin."
            )
        return self[name]

    def __missing__(self, name: str) -> Part:
        if self.has(name):
            return self[name]
        hint = did_you_mean(name, self) or f" Choose from: {', '.join(self)}."
        raise IsvqaError(f"There is no {self.kind} {name!r}.{hint}")


def _origin(part: type) -> str:
    return f"{part.__module__}.{part.__qualname__}"
