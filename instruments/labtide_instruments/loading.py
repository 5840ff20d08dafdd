"""Makes a driver from an instrument file, or from the name of a class."""

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

from labtide_campaign.errors import InvalidInput, suggest
from labtide_campaign.files import is_yaml
from labtide_campaign.yaml_file import Unquoted, read_yaml
from labtide_instruments.instrument import Instrument

_BUILT_IN = {"command": "Command", "folder": "WatchedFolder", "scpi": "Scpi", "sila": "Sila"}
_EXTRAS = {"pyvisa": "visa", "sila": "sila"}


def load_driver(driver: str | Path, /, **keys: Any) -> Instrument:
    """From a YAML file, whose keys `keys` replace, or from `module:Class`, whose constructor gets them."""
    if not is_yaml(path := Path(driver)):
        return _from_class(str(driver), keys, Path.cwd())
    from labtide_campaign.schema import validated  # pydantic is slow to import, and a bare class needs none
    from labtide_instruments.drivers.setup import ClassSetup, declare

    if not isinstance(data := read_yaml(path), dict) or not isinstance(data.get("driver"), str):
        raise InvalidInput(f"{path}: it needs a key driver: {', '.join(_BUILT_IN)}, or module:Class")
    data = {key: value for key, value in (data | keys).items() if value is not None}
    name, folder = data.pop("driver"), path.absolute().parent
    if name in _BUILT_IN:
        kind = _built_in(name)
        instrument: Instrument = kind(setup := validated(kind.Setup, data, str(path)), folder)
    elif ":" in name:
        setup = validated(ClassSetup, data, str(path))
        instrument = _from_class(name, setup.arguments, folder)
    else:
        raise InvalidInput(f"{path}: driver: {name!r} is no module:Class, and not built in; {suggest(name, _BUILT_IN)}")
    declare(instrument, setup, str(path))
    return instrument


def typed(value: Any) -> Any:
    """Unquoted YAML as the numbers and truth values that it spells."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    return value.typed() if isinstance(value, Unquoted) else value


def _built_in(name: str) -> Any:
    try:
        return getattr(importlib.import_module(f"labtide_instruments.drivers.{name}"), _BUILT_IN[name])
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        raise InvalidInput(f"the {name} driver needs Labtide's extra [{_EXTRAS[error.name]}]: {error}") from None


def _from_class(driver: str, arguments: dict[str, Any], folder: Path) -> Instrument:
    module, _, name = driver.rpartition(":")
    if not module:
        raise InvalidInput(f"{driver!r} is neither a .yaml file nor a class written module:Class or file.py:Class")
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    sys.path.insert(0, str(folder))
    try:
        kind = getattr(importlib.import_module(module), name, None)
    except ImportError as error:
        raise InvalidInput(f"can't import {module}: {error}") from None
    if not (isinstance(kind, type) and issubclass(kind, Instrument)):
        raise InvalidInput(f"{module} has no subclass of Instrument named {name}")
    try:
        inspect.signature(kind).bind(**arguments)
    except TypeError as error:
        raise InvalidInput(f"{name}: {error}; give arguments with --set KEY=VALUE, or in an instrument file") from None
    return kind(**typed(arguments))
