"""The Jinja2 templates for an item's title, body and summary."""

from __future__ import annotations

import glob
import os
import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.compiler import CodeGenerator, Frame
from markupsafe import Markup, escape

from dataloader.errors import ConfigError, LoadError, describe
from dataloader.formats.text import read_text

_DICT_ATTRIBUTES = frozenset(dir(dict))
_METHODS_LIKE_NAMES = ("items", "values", "keys", "copy", "update", "clear", "pop")
_Including = nodes.Include | nodes.Extends | nodes.Import | nodes.FromImport
_STATEFUL: tuple[type[nodes.Node], ...] = (
    *(nodes.Assign, nodes.AssignBlock, nodes.Macro, nodes.Import, nodes.FromImport),
    *(nodes.Extends, nodes.EvalContextModifier),
)
_is_special = re.compile("[&<>'\"]").search


class TemplateError(Exception):
    """A template raised for one row."""


class _Compiler(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        """Take `row.items` for a column, unless it is called: nobody means to print a method."""
        called = {id(call.node) for call in node.find_all(nodes.Call)}
        self._keys = {
            id(one)
            for one in node.find_all(nodes.Getattr)
            if one.attr in _METHODS_LIKE_NAMES and id(one) not in called
        }
        super().visit_Template(node, frame)

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if id(node) in self._keys:
            self.visit(nodes.Getitem(node.node, nodes.Const(node.attr), node.ctx), frame)
        else:
            super().visit_Getattr(node, frame)

    def _output_child_pre(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        """The hook of Jinja's own native compiler. It opens two brackets around a printed value."""
        if frame.eval_ctx.autoescape and not frame.eval_ctx.volatile:
            self.write("(environment.escaped(")
        else:
            super()._output_child_pre(node, frame, finalize)


class _Environment(jinja2.Environment):
    code_generator_class = _Compiler

    def escaped(self, value: Any) -> str:
        """As `escape` after `_printed`, without a new `Markup` object where none is needed."""
        if type(value) is Markup or (type(value) is str and not _is_special(value)):
            return value
        return escape(_printed(value))

    def getattr(self, obj: Any, attribute: str) -> Any:
        # Jinja finds `row.name` only after a failed attribute look-up, which is slow.
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        try:
            return obj[argument]
        except (AttributeError, TypeError, LookupError):
            if type(obj) is dict:  # Jinja would go on to its methods
                return self.undefined(obj=obj, name=argument)
            return super().getitem(obj, argument)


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


class ItemTemplate:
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
            trees = self._parse_all(environment, name)
        except jinja2.TemplateSyntaxError as error:
            raise ConfigError(
                f"{error.filename or path}, line {error.lineno}: not a valid template: "
                f"{error.message}"
            ) from None
        except RecursionError:
            raise ConfigError(f"{path}: the template is nested too deeply.") from None
        self.files = list(self._loader.texts)
        self.definition = [escapes, *self._loader.texts.values()]
        self.columns = _columns_used(trees)
        """The columns of `row` that it reads, or None if it may read any."""
        self._variables = dict(self._template.globals)
        self._render = self._template.root_render_func
        # Making a context costs as much as a short template, so one that stays unchanged is kept.
        self._changes_context = any(any(tree.find_all(_STATEFUL)) for tree in trees)
        self._context = self._template.new_context(self._variables, shared=True)

    def render(self, row: dict[str, Any], item: dict[str, Any], html: Sequence[str]) -> str:
        """`html` names the row's columns that are HTML already, as the item's body is."""
        if self._escapes:
            if type(body := item.get("body")) is str:
                item = {**item, "body": str.__new__(Markup, body)}
            for name in html:
                if type(cell := row.get(name)) is str:
                    row = {**row, name: str.__new__(Markup, cell)}
        self._variables["row"] = row
        self._variables["item"] = item
        if self._changes_context:
            self._context = self._template.new_context(self._variables, shared=True)
        try:
            return "".join(self._render(self._context))
        except Exception:
            try:
                self._template.environment.handle_exception()  # adds the template's lines
            except Exception as error:
                raise TemplateError(f"{self._place(error)}: {describe(error)}") from error

    def _parse_all(self, environment: jinja2.Environment, first: str) -> list[nodes.Template]:
        """This template, and every one that it may include."""
        names, trees, guessed = [first], [], set()
        for name in names:
            try:
                text, path, _ = self._loader.get_source(environment, name)
                trees.append(environment.parse(text, name, path))
            except jinja2.TemplateNotFound:
                continue  # it may be included with `ignore missing`
            except (jinja2.TemplateSyntaxError, LoadError):
                if name in guessed:  # it may be no template
                    continue
                raise
            others = dict.fromkeys(meta.find_referenced_templates(trees[-1]))
            names += [other for other in others if other and other not in names]
            if None in others:
                found = [one for one in self._candidates(trees[-1]) if one not in names]
                names += found
                guessed.update(found)
        return trees

    def _candidates(self, tree: nodes.Template) -> list[str]:
        """The files that a computed name may stand for, by the texts that it may be made of."""
        folder, suffix = os.path.dirname(self._path), os.path.splitext(self._path)[1]
        including = [one for one in tree.find_all(nodes.Stmt) if isinstance(one, _Including)]
        patterns = {_pattern(name) for one in including for name in one.find_all(nodes.Expr)}
        elsewhere = map(_pattern, tree.find_all(nodes.Expr))
        patterns |= {one for one in elsewhere if suffix and one.endswith(suffix)}
        ended = (one + suffix * one.endswith("*") for one in patterns)
        found = (glob.glob(one, root_dir=folder or ".") for one in ended if one.strip("*"))
        return sorted({name for names in found for name in names})

    def _place(self, error: Exception) -> str:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename in self._loader.texts:
                return f"{frame.filename}, line {frame.lineno}"
        return self._path


def _pattern(name: nodes.Expr) -> str:
    match name:
        case nodes.Const(value=str(text)):
            return re.sub(r"%s|\{\w*\}", "*", glob.escape(text))
        case nodes.Concat():
            return "".join(map(_pattern, name.nodes))
        case nodes.Add():
            return _pattern(name.left) + _pattern(name.right)
    return "*"


def _columns_used(trees: Sequence[nodes.Template]) -> set[str] | None:
    def is_row(node: nodes.Node) -> bool:
        return isinstance(node, nodes.Name) and node.name == "row"

    columns, uses = [], 0
    for tree in trees:
        if None in meta.find_referenced_templates(tree):
            return None
        uses += sum(map(is_row, tree.find_all(nodes.Name)))
        for node in tree.find_all((nodes.Getattr, nodes.Getitem, nodes.Call)):
            match node:
                case nodes.Getattr(node=owner, attr=name) if name not in _DICT_ATTRIBUTES:
                    pass
                case nodes.Getitem(node=owner, arg=nodes.Const(value=str(name))):
                    pass
                case nodes.Call(
                    node=nodes.Getattr(node=owner, attr="get"),
                    args=[nodes.Const(value=str(name)), *_],
                ):
                    pass
                case _:
                    continue
            if is_row(owner):
                columns.append(name)
    return set(columns) if len(columns) == uses else None


def _printed(value: Any) -> Any:
    return "" if value is None else value
