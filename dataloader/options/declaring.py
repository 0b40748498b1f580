"""How an option is declared, by the engine and by plugins, and how its value is read."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from dataloader.errors import ConfigError, suggestion
from dataloader.options.secrets import MASK, is_secret_name

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_AMOUNT = r"(\d+(?:\.\d+)?) *([smhdw]|(?:sec(?:ond)?|min(?:ute)?|hour|day|week)s?)(?![a-z]) *"


def seconds(value: Any) -> float:
    """Read a duration: a number of seconds, or amounts such as `90s`, `1h30m` and `2 days`."""
    if hasattr(value, "total_seconds"):
        return float(value.total_seconds())
    text = str(value).strip().lower()
    if re.fullmatch(r"[\d.]+", text):
        return float(text)
    if not re.fullmatch(f"(?:{_AMOUNT})+", text):
        raise ValueError(value)
    return sum(float(count) * _UNIT_SECONDS[unit[0]] for count, unit in re.findall(_AMOUNT, text))


def truth(value: Any) -> bool:
    return ["0", "1", "false", "true", "no", "yes", "off", "on"].index(str(value).lower()) % 2 == 1


def _text(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple):
        raise TypeError(value)
    return str(value)


def _count_or_share(value: Any) -> int | str:
    text = str(value).replace(" ", "")
    if not re.fullmatch(r"\d+|(100|\d\d?(\.\d+)?)%", text):
        raise ValueError(value)
    return text if text.endswith("%") else int(text)


_READERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "int": (lambda value: int(str(value)), "a whole number"),
    "float": (float, "a number"),
    "count or share": (_count_or_share, "a whole number, or a percentage such as 30%"),
    "bool": (truth, "true or false"),
    "duration": (seconds, "a duration such as 90s, 15m, 2h or 7d"),
    "path": (lambda value: os.path.expanduser(os.fspath(value)), "a path"),
    "any": (lambda value: value, "any value"),
}


@dataclasses.dataclass(frozen=True)
class Argument:
    """One option. The fields are the keys of an option dict from `getArguments()`."""

    name: str
    help: str = ""
    type: str = "str"
    """str, password, path, int, float, bool, duration, or any (taken as it is given)."""
    default: Any = None
    required: bool = False
    nargs: int | str | None = None
    action: str | None = None
    const: Any = None
    choices: Sequence[Any] | None = None
    metavar: str | None = None
    flag: str | None = None
    """A second spelling on the command line, such as `-v`."""
    minimum: float | None = None
    group: str = "source"
    """The section of `--help`."""
    squirro: bool = False
    """Squirro's loader has this flag too, so a plugin cannot claim its name."""
    squirro_default: Any = None
    """The default under the name squirro_data_load, where that differs."""
    affects_rows: bool = True
    """False where another value reads the same rows, as a time-out does."""
    unwraps_one: bool = False
    """A list of one value is that value, so an option can become a list and keep its jobs."""
    is_output: bool = False
    """The run makes this place, so in a settings file a relative one always lies beside it."""
    is_shared: bool = False
    """Of a destination's option: the source may declare it too, and both get the value."""

    @classmethod
    def from_dict(cls, declared: Mapping[str, Any]) -> Argument:
        known = {field.name for field in dataclasses.fields(cls)}
        keys = {key: value for key, value in declared.items() if key in known and value is not None}
        keys["name"] = option_name(declared["name"])
        keys["type"] = getattr(keys.get("type"), "__name__", keys.get("type", "str"))
        if (flag := keys.get("flag")) and not flag.startswith("-"):
            keys["flag"] = ("-" if len(flag) == 1 else "--") + flag
        if keys.get("action") in ("store_true", "store_false"):
            keys["type"] = "bool"
            keys.setdefault("default", keys["action"] == "store_false")
        elif keys.get("action") == "count":
            keys["type"] = "int"
        return cls(**keys)

    @property
    def long_flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "DATALOADER_" + self.name.upper()

    @property
    def is_secret(self) -> bool:
        return self.type == "password" or (self.type == "str" and is_secret_name(self.name))

    @property
    def is_list(self) -> bool:
        return self.nargs not in (None, "?") or self.action in ("append", "extend")

    def or_default(self, value: Any, owner: str) -> Any:
        """The value if there is one. As in argparse, a default that is text takes the type."""
        if value is not None:
            return value
        if self.default is None and self.required:
            raise ConfigError(f"{owner} needs {self.long_flag} (or {self.variable}).")
        if isinstance(self.default, str) and self.default and not self.is_list:
            return dataclasses.replace(self, choices=None).read(self.default)
        return self.default

    def read(self, value: Any) -> Any:
        """Check and convert a value from a flag, a variable, a file or Python."""
        if value is None:
            return None
        if not self.is_list or (self.type == "any" and isinstance(value, Mapping)):
            return self._read_one(value)
        values = value if isinstance(value, list | tuple) else [value]
        if self.unwraps_one and len(values) == 1:
            return self._read_one(values[0])
        return [self.read(one) if isinstance(one, list) else self._read_one(one) for one in values]

    def _read_one(self, value: Any) -> Any:
        reader, expected = _READERS.get(self.type, (_text, "one text value"))
        try:
            result = reader(value)
        except (TypeError, ValueError):
            given = MASK if self.is_secret else repr(value)
            raise ConfigError(f"{self.long_flag} takes {expected}, not {given}.") from None
        if self.choices and result not in self.choices:
            choices = [str(choice) for choice in self.choices]
            raise ConfigError(
                f"{self.long_flag} takes one of {', '.join(choices)}, not {value!r}."
                + suggestion(str(value), choices)
            )
        if self.minimum is not None and not result >= self.minimum:
            raise ConfigError(f"{self.long_flag} must be at least {self.minimum:g}, not {value}.")
        return result


SOURCE_FILE = Argument(
    "source_file",
    "paths, quoted globs or URLs to read (default: standard input)",
    "path",
    nargs="+",
    action="extend",
    metavar="FILE",
    # Other files make another job; with --job-id they continue the same one.
    affects_rows=False,
)


def declared(entries: Iterable[Any] | None, owner: str) -> dict[str, Argument]:
    """The options that a source, a destination or a handler lists, by name."""
    arguments = {}
    for entry in entries or ():
        if isinstance(entry, Mapping) and entry.get("name"):
            entry = Argument.from_dict(entry)
        if not isinstance(entry, Argument):
            raise ConfigError(f"{owner} must list dicts that each have a 'name', not {entry!r}.")
        arguments[entry.name] = entry
    return arguments


def option_name(spelled: object) -> str:
    """`map_id`, also for `map-id` and `--map-id`."""
    return str(spelled).lstrip("-").replace("-", "_")


def option(help: str, default: Any = None, **keys: Any) -> Any:
    """Declare a field of an options dataclass; `keys` are those of `Argument`."""
    return dataclasses.field(default=default, metadata={"help": help, "default": default, **keys})


def switch(help: str, **keys: Any) -> Any:
    """Declare an option that is off unless given."""
    return option(help, False, action="store_true", **keys)


def arguments_of(options: type[Any]) -> list[Argument]:
    """The arguments that an options dataclass declares."""
    return [
        Argument.from_dict({"name": field.name, **field.metadata})
        for field in dataclasses.fields(options)
        if field.metadata
    ]
