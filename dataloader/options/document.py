"""The one reader of settings files, YAML or JSON. Each value knows its line."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

import yaml

from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.formats.text import read_text
from dataloader.options.declaring import Argument, option_name
from dataloader.options.settings_file import SettingsFile
from dataloader.values import exact_number

MAX_CHARS = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 50
_TEMPLATE = re.compile(
    r"""\{\{(?:[^{}'"\n]|'[^'\n]*'|"[^"\n]*"|\{(?:[^{}\n]|\{[^{}\n]*\})*+\})*+\}\}|\{%[^\n%]*%\}"""
)
_RAW = re.compile(r"\{%[-+ ]*raw\b.*?(\bendraw\b|\Z)", re.DOTALL)
_SHELL_VARIABLE = re.compile(r"\$\{ *[A-Za-z_][^{}\n]*\}")
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}


@dataclass(frozen=True)
class Node:
    value: Any
    """A scalar, a list of nodes, or a dict of nodes by name."""
    place: str
    spelling: str | None = None
    """The text of a number or a truth."""
    keeps_shell_variables: bool = False
    """${NAME} is not refused, because the user of the value fills it in."""
    names: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What its templates may use besides `env` and `secrets`."""

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self.place}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Add this line to a failure, unless that names a line of this file already."""
        try:
            yield
        except LoadError as error:
            if str(error).startswith(f"{self.place.rpartition(' ')[0]} "):
                raise ConfigError(str(error)) from None
            raise self.error(str(error)) from None

    def mapping(self, what: str, known: Collection[str] | None = None) -> dict[str, Node]:
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping, with a `name: value` on each line.")
        for key, node in self.value.items():
            if known is not None and key not in known:
                hint = suggestion(key, known) or f" It takes: {', '.join(known)}."
                raise node.error(f"{what} has no '{key}'.{hint}")
        return {key: node for key, node in self.value.items() if node.value is not None}

    def entries(self, what: str) -> list[Node]:
        if not isinstance(self.value, list) or not self.value:
            raise self.error(f"{what} must be a list, with a `- ` before each entry.")
        return self.value

    def options(self, what: str) -> dict[str, Node]:
        """A mapping of options, under their Python names."""
        self.mapping(what)
        options: dict[str, Node] = {}
        for key, node in self.value.items():
            if options.setdefault(option_name(key), node) is not node:
                raise node.error(f"'{key}' is given twice. Keep one.")
        return options

    def read(self, name: str, kind: str = "str", **keys: Any) -> Any:
        """Convert as an option of this type is converted; `keys` are those of `Argument`."""
        argument, value = Argument(name, type=kind, **keys), self.filled(as_spelled=kind == "str")
        try:
            return argument.read(value)
        except ConfigError as error:
            raise self.error(str(error).replace(argument.long_flag, f"'{name}'", 1)) from None

    def filled(self, names: Mapping[str, Any] | None = None, *, as_spelled: bool = False) -> Any:
        """The plain value, with its templates filled in. Jinja is imported only if it has one."""

        def fill(node: Node) -> Any:
            return node.filled(names, as_spelled=as_spelled)

        if isinstance(self.value, dict):
            return {
                str(fill(replace(node, value=key, spelling=None))): fill(node)
                for key, node in self.value.items()
            }
        if isinstance(self.value, list):
            return list(map(fill, self.value))
        if not self.is_template():
            return self.spelling if as_spelled and self.spelling else self.value
        from dataloader.options.templates import TextTemplate

        names = names or self.names
        try:
            return TextTemplate(self.value, self.place, names).render(names)
        except LoadError as error:
            raise ConfigError(str(error)) from None

    def is_template(self) -> bool:
        """Also refuses ${NAME}, which would otherwise be taken as text."""
        text = self.value if isinstance(self.value, str) else ""
        outside = _TEMPLATE.sub("x", _RAW.sub("", text)) if "${" in text else ""
        if _SHELL_VARIABLE.search(outside) and not self.keeps_shell_variables:
            raise self.error(
                "${NAME} is not filled in here. Write {{ env.NAME }} for a variable, "
                "or {{ '${NAME}' }} for that very text."
            )
        return "{{" in text or "{%" in text

    def with_shell_variables(self) -> Node:
        return self._throughout(keeps_shell_variables=True)

    def with_names(self, names: Mapping[str, Any]) -> Node:
        return self._throughout(names=names)

    def _throughout(self, **changes: Any) -> Node:
        value = self.value
        if isinstance(value, dict):
            value = {key: node._throughout(**changes) for key, node in value.items()}
        elif isinstance(value, list):
            value = [node._throughout(**changes) for node in value]
        return replace(self, value=value, **changes)


def setting(fields: dict[str, Node], name: str, kind: str, default: Any, **keys: Any) -> Any:
    return fields[name].read(name, kind, **keys) if name in fields else default


def read_document(path: str, what: str, *, may_be_empty: bool = False) -> Node:
    return parse_document(read_text(path, what), path, may_be_empty=may_be_empty)


def parse_document(text: str, path: str, *, may_be_empty: bool = False) -> Node:
    if len(text) > MAX_CHARS:
        raise ConfigError(f"{path} is over {MAX_CHARS:,} characters long. Keep data in data files.")
    is_json = path.lower().endswith((".json", ".hjson")) and text.strip()
    root = _json_node(text, path) if is_json else _yaml_node(text, path)
    if root is None and not may_be_empty:
        raise ConfigError(f"{path} is empty.")
    return root or Node(None, path)


def _json_node(text: str, path: str) -> Node:
    file = SettingsFile.parse(path, text)
    position, line = 0, 1

    def build(value: Any, key: str | None, depth: int) -> Node:
        nonlocal position, line
        if depth > MAX_DEPTH:
            raise ConfigError(f"{path} is nested more than {MAX_DEPTH} levels deep.")
        start, position = position, position if key is None else file.find(key, position)
        line += file.text.count("\n", start, position)
        place = f"{path}, line {line}"
        if isinstance(value, dict):
            value = {name: build(inner, name, depth + 1) for name, inner in value.items()}
        elif isinstance(value, list):
            value = [build(inner, None, depth + 1) for inner in value]
        return Node(value, place)

    return build(file.entries, None, 0)


def _yaml_node(text: str, path: str) -> Node | None:
    try:
        root = _YamlLoader(text).get_single_node()
    except yaml.MarkedYAMLError as error:
        # Its own message quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "indent with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        if "\xa0" in "".join(text.split("\n")[max(line - 2, 0) : line]):
            problem = f"{problem}; this line or the one before has a non-breaking space"
        if "alias" in f"{error.context} {error.problem}" or "'@'" in str(error.problem):
            problem = re.sub("alias '.*", "alias", str(problem))
            problem = f"{problem}; quote a value that starts with * or @"
        start = error.context_mark
        context = f" ({error.context} from line {start.line + 1})" if start else ""
        raise ConfigError(f"{path}, line {line}: not valid YAML: {problem}{context}.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}, line {line}: remove the control character.") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested more than {MAX_DEPTH} levels deep.") from None
    return None if root is None else _built(root, root.start_mark.line, path, count(1))


class _YamlLoader(yaml.BaseLoader):
    """Takes an unquoted template for text, whatever braces, colons and commas it holds."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._masked = self.buffer
        for pattern in (_TEMPLATE, _SHELL_VARIABLE):
            self._masked = pattern.sub(lambda match: "x" * len(match[0]), self._masked)
        self._seen = self.buffer

    def peek(self, index: int = 0) -> str:
        return str(self._seen[self.pointer + index])

    def fetch_flow_mapping_start(self) -> None:
        if self.peek(1) in "{%":
            self.fetch_plain()
        else:
            super().fetch_flow_mapping_start()

    def scan_plain(self) -> Any:
        self._seen = self._masked
        token = super().scan_plain()
        self._seen = self.buffer
        return token


def _built(node: yaml.Node, line: int, path: str, counter: Iterator[int], depth: int = 0) -> Node:
    place = f"{path}, line {line + 1}"
    if next(counter) > MAX_VALUES or depth > MAX_DEPTH:
        raise ConfigError(f"{place}: over {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
    build = partial(_built, path=path, counter=counter, depth=depth + 1)
    if not node.tag.endswith((":str", ":seq", ":map")):
        raise ConfigError(f"{place}: YAML tags are not read. Quote a value that starts with !.")
    if isinstance(node, yaml.ScalarNode):
        value = node.value if node.style else _typed(node.value)
        return Node(value, place, None if isinstance(value, str | None) else node.value)
    if isinstance(node, yaml.SequenceNode):
        return Node([build(one, one.start_mark.line) for one in node.value], place)
    fields: dict[str, Node] = {}
    for key, value in node.value:
        inner = build(value, key.start_mark.line)
        if not isinstance(key.value, str):
            raise inner.error("a key must be text.")
        if key.value in fields:
            raise inner.error(f"'{key.value}' is given twice. Keep one, or add a missing `- `.")
        fields[key.value] = inner
    if merged := fields.pop("<<", None):
        for base in merged.value if isinstance(merged.value, list) else [merged]:
            fields = base.mapping("What << names") | fields
    return Node(fields, place)


def _typed(text: str) -> Any:
    """Only what reads back the same: YAML 1.1 would change `no`, `0123`, `1:30` and `1.10`."""
    if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", text):
        return int(text)
    if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]+", text):
        return exact_number(text)
    return _CONSTANTS.get(text.lower(), text)
