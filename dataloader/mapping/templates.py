"""The Jinja2 templates for an item's title, body and summary."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
from jinja2 import meta
from markupsafe import Markup

from dataloader.errors import ConfigError, describe
from dataloader.textfile import read_text

_DICT_ATTRIBUTES = frozenset(dir(dict))


class TemplateError(Exception):
    """A template raised for one row."""


class _Environment(jinja2.Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # Jinja finds `row.name` only after a failed attribute look-up, which is slow.
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        return super().getattr(obj, attribute)


class _Loader(jinja2.BaseLoader):
    """Reads a template and, from beside it, those that it includes."""

    def __init__(self, folder: str, flag: str) -> None:
        self.texts: dict[str, str] = {}
        self._folder = folder
        self._flag = flag

    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        path = os.path.join(self._folder, template)
        if self.texts and not os.path.exists(path):
            raise jinja2.TemplateNotFound(template)
        if path not in self.texts:
            self.texts[path] = read_text(path, self._flag)
        return self.texts[path], path, lambda: True


class Template:
    def __init__(self, path: str, flag: str, *, escapes: bool) -> None:
        self._path = path
        self._escapes = escapes
        folder, name = os.path.split(path)
        self._loader = _Loader(folder, flag)
        environment = _Environment(
            loader=self._loader, autoescape=escapes, auto_reload=False, finalize=_printed
        )
        try:
            self._template = environment.get_template(name)
            self.variables = self._read_all(environment, name)
        except jinja2.TemplateSyntaxError as error:
            raise ConfigError(
                f"{error.filename or path}, line {error.lineno}: not a valid template: "
                f"{error.message}"
            ) from None
        except RecursionError:
            raise ConfigError(f"{path}: the template is nested too deeply.") from None
        self.definition = [escapes, *self._loader.texts.values()]
        self._globals, self._template.globals = dict(self._template.globals), {}

    def render(self, row: dict[str, Any], item: dict[str, Any], html: Sequence[str] = ()) -> str:
        """`html` names the row's columns that are HTML already, as the item's body is."""
        if self._escapes:
            row, item = _with_markup(row, html), _with_markup(item, ("body",))
        template = self._template
        try:
            # `render` copies its variables three times, which costs as much as a short template.
            context = template.new_context({**self._globals, "row": row, "item": item}, shared=True)
            return "".join(template.root_render_func(context))
        except Exception:
            try:
                template.environment.handle_exception()  # adds the template's lines
            except Exception as error:
                raise TemplateError(f"{self._place(error)}: {describe(error)}") from error

    def _read_all(self, environment: jinja2.Environment, first: str) -> set[str]:
        """Load every template that is named outright; return the variables that they use."""
        names, variables = [first], set()
        for name in names:
            try:
                text, path, _ = self._loader.get_source(environment, name)
            except jinja2.TemplateNotFound:
                continue  # it may be included with `ignore missing`
            tree = environment.parse(text, name, path)
            variables |= meta.find_undeclared_variables(tree)
            for other in meta.find_referenced_templates(tree):
                if other is None:
                    variables.add("row")
                elif other not in names:
                    names.append(other)
        return variables

    def _place(self, error: Exception) -> str:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename in self._loader.texts:
                return f"{frame.filename}, line {frame.lineno}"
        return self._path


def _with_markup(values: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    values = values.copy()
    for name in names:
        if type(values.get(name)) is str:
            values[name] = str.__new__(Markup, values[name])
    return values


def _printed(value: Any) -> Any:
    return "" if value is None else value
