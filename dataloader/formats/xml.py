"""Streams the elements at a path out of an XML document, as rows with dotted names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter
from typing import Any, BinaryIO
from xml.sax.saxutils import escape

from lxml import etree

from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.formats.json.records import MAX_FIELDS, chunks_from_records
from dataloader.frames import Chunk, distinct_names

MAX_RECORD_BYTES = 10_000_000
_BLOCK_BYTES = 1 << 16
_CHUNK_BYTES = 2_000_000
_PATHS_KEPT = 1000
_XSI = "{http://www.w3.org/2001/XMLSchema-instance}"
_NOT_DATA = {f"{_XSI}nil", f"{_XSI}schemaLocation", f"{_XSI}noNamespaceSchemaLocation"}
_STEP = re.compile(r"(?:[\w.-]+:)?([^\W\d][\w.·-]*|\*)")
_TAIL = attrgetter("tail")
_SPACE = " \t\r\n"

Element = Any
Names = tuple[str, ...]
"""The local names from the root down to an element."""


@dataclass(frozen=True)
class RecordPath:
    """`orders/order` matches at any depth, and `/shop/orders/order` from the root."""

    steps: Names
    is_absolute: bool

    @classmethod
    def parse(cls, text: str) -> RecordPath:
        inner = re.sub(r"^(\.?//|\./|/)|/$", "", text.strip())
        steps = [_STEP.fullmatch(step) for step in inner.split("/")]
        if not all(steps):
            raise ConfigError(
                "--xml-record-path takes element names between slashes, as in orders/order, "
                f"not {text!r}."
            )
        return cls(tuple(step[1] for step in steps if step), bool(re.match(r"\s*/[^/]", text)))

    def matches(self, names: Names) -> bool:
        ending = names if self.is_absolute else names[-len(self.steps) :]
        return len(ending) == len(self.steps) and all(
            step in (name, "*") for step, name in zip(self.steps, ending, strict=True)
        )

    def may_lead_below(self, names: Names) -> bool:
        """Whether records would be this element's children."""
        is_anywhere = len(self.steps) == 1 and len(names) > 1
        return not is_anywhere and self.matches((*names, self.steps[-1]))


def read_xml(
    stream: BinaryIO,
    label: str,
    record_path: str | None = None,
    lists: Collection[str] = (),
    encoding: str | None = None,
) -> Iterator[Chunk]:
    """Yield at least one chunk. The elements at the dotted names `lists` are always lists."""
    finder, columns = _RecordFinder(label, record_path), _Columns(label, lists)
    rows: list[dict[str, Any]] = []
    first, held = 1, 0
    try:
        for records, size in finder.batches(_growing_tree(stream, encoding)):
            rows += columns.rows(records)
            held += size
            if (rows and held >= _CHUNK_BYTES) or (not size and (rows or first == 1)):
                for chunk in chunks_from_records(rows, first):
                    yield replace(chunk, originals=None)
                first, held, rows = first + len(rows), 0, []
    except etree.XMLSyntaxError as error:
        raise _explained(error, label) from None


def _growing_tree(stream: BinaryIO, encoding: str | None) -> Iterator[tuple[Element, int]]:
    """The root after each block, and the block's size; at the end, the root and 0.

    A small tree is twice as quick to build. The first is large, to show the document's layout.
    """
    try:
        make_parser = partial(
            etree.XMLPullParser,
            events=("start",),
            encoding=encoding,
            resolve_entities="internal",
            no_network=True,
            remove_comments=True,
            remove_pis=True,
        )
        parser: Any = make_parser()
    except LookupError:
        raise ConfigError(f"--xml-encoding: there is no encoding {encoding!r}.") from None
    blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
    # An event for each element would slow the parser, so a second one reports only the root.
    head = bytearray()
    while not (started := next(parser.read_events(), None)):
        if len(head) > MAX_RECORD_BYTES or not (block := next(blocks, b"")):
            started = ("end", parser.close())
            break
        parser.feed(block)
        head += block
    parser, root, size, wanted = make_parser(tag=started[1].tag), None, 0, _CHUNK_BYTES
    for block in chain([bytes(head)], blocks):
        parser.feed(block)
        size += len(block)
        for _, element in parser.read_events():
            root = element if root is None else root
        if size >= wanted and root is not None:
            yield root, size
            size, wanted = 0, 1
    yield parser.close(), 0


class _RecordFinder:
    """Takes the finished elements out of a tree that is still being parsed."""

    def __init__(self, label: str, path: str | None) -> None:
        self._label, self._given = label, path
        self._path = RecordPath.parse("/*/*" if path is None else path)
        self._matches = lru_cache(_PATHS_KEPT)(self._path.matches)
        self._seen: Counter[Names] = Counter()
        self._is_found = False
        self._kinds: set[str] = set()
        self._open_record: Element = None

    def batches(self, trees: Iterator[tuple[Element, int]]) -> Iterator[tuple[list[Element], int]]:
        waited = 0
        for number, (root, size) in enumerate(trees):
            if self._given is None and not number:
                self._refuse_unless_list(root)
            elif self._given is None:
                self._refuse_other_kinds(root)
            records: list[Element] = []
            finished: list[tuple[Element, int]] = []
            before, self._open_record = self._open_record, None
            self._visit(root, (_local(root.tag),), bool(size), records, finished)
            waited = waited + size if before is self._open_record is not None else 0
            if waited >= MAX_RECORD_BYTES:
                raise LoadError(
                    f"{self._label}, line {before.sourceline}: a record has over "
                    f"{MAX_RECORD_BYTES // 10**6} MB. If it holds the records, say where with "
                    "--xml-record-path."
                )
            if not (size or self._is_found or self._given is None):
                raise self._not_found(self._given)
            yield records, size
            records.clear()  # lxml frees an element quickly only if nothing refers to it
            for parent, count in finished:
                del parent[:count]

    def _not_found(self, path: str) -> ConfigError:
        paths = ["/".join(names) for names, _ in self._seen.most_common(20)]
        hint = suggestion(self._path.steps[-1], {names[-1] for names in self._seen})
        return ConfigError(
            f"--xml-record-path: {self._label} has no '{path}'.{hint} It has: {', '.join(paths)}."
        )

    def _visit(
        self,
        element: Element,
        names: Names,
        is_open: bool,
        records: list[Element],
        finished: list[tuple[Element, int]],
    ) -> None:
        """Of an open element, only the last child may be open too."""
        if self._matches(names):
            self._is_found = True
            if is_open:
                self._open_record = element
            else:
                records.append(element)
            return
        if len(self._seen) < _PATHS_KEPT:
            self._seen[names] += 1
        count = len(element)
        if not (count or is_open or _has_text(element.text)):
            self._is_found |= self._path.may_lead_below(names)
        if is_open and count > 1:
            finished.append((element, count - 1))
        for number, child in enumerate(element, 1):
            below = (*names, _local(child.tag))
            self._visit(child, below, is_open and number == count, records, finished)

    def _refuse_unless_list(self, root: Element) -> None:
        """Without a path, the root must plainly be the list of the records."""
        if _local(root.tag).lower() == "html":
            raise LoadError(f"{self._label} is a web page. Check the address and the credentials.")
        lists = sorted(_lists_below(root, ""), key=lambda path: path.count("/"))
        kinds = {child.tag for child in root}
        has_fields = any(len(child) or child.attrib for child in root[:1])
        self._kinds = kinds
        is_list = len(kinds) == 1 and (len(root) > 1 or (has_fields and not lists))
        if is_list or not (kinds or _has_text(root.text)):
            return
        choices = "".join(f"--xml-record-path {path}, or " for path in lists[:3])
        raise ConfigError(
            f"{self._label}: say which elements are the records. Give {choices}"
            f"--xml-record-path /{_local(root.tag)} to load it as one row."
        )

    def _refuse_other_kinds(self, root: Element) -> None:
        self._kinds = self._kinds or {child.tag for child in root[:1]}
        if (other := next((one for one in root if one.tag not in self._kinds), None)) is not None:
            name = _local(min(self._kinds))
            raise LoadError(
                f"{self._label}, line {other.sourceline}: <{_local(other.tag)}> follows the "
                f"<{name}> elements. To load only those, give "
                f"--xml-record-path /{_local(root.tag)}/{name}."
            )


def _lists_below(element: Element, prefix: str) -> Iterator[str]:
    """The path of each outermost element that repeats and has fields."""
    counts = Counter(child.tag for child in element if len(child) or child.attrib)
    for tag, count in counts.most_common(_PATHS_KEPT):
        if count > 1:
            yield prefix + _local(tag)
        else:
            child = next(child for child in element if child.tag == tag)
            yield from _lists_below(child, f"{prefix}{_local(tag)}/")


@dataclass(slots=True)
class _Field:
    """The elements at one place within the records."""

    name: str
    is_list: bool = False
    attributes: dict[str, str] = field(default_factory=dict)
    children: dict[str, _Field] = field(default_factory=dict)
    last_parent: Element = None


class _Columns:
    """Gives each place in the records one column, so that a row's shape changes no name."""

    def __init__(self, label: str, lists: Collection[str]) -> None:
        self._label, self._lists = label, lists
        self._record = _Field("")
        self._fields: list[_Field] = []
        self._names: set[str] = set()
        self._text_names: dict[str, str] = {}
        self._has_new_list = False

    def rows(self, records: list[Element]) -> list[dict[str, Any]]:
        rows = list(map(self._row, records))
        while self._has_new_list:  # the rows before it have a single value there
            self._forget_elements()
            rows = list(map(self._row, records))
        self._forget_elements()
        return rows

    def _forget_elements(self) -> None:
        self._has_new_list = False
        for one in self._fields:
            one.last_parent = None

    def _row(self, record: Element) -> dict[str, Any]:
        row: dict[str, Any] = {}
        if text := self._fill(record, self._record, row):
            name = _local(record.tag)
            if name not in self._text_names:
                self._text_names[name] = self._new_name("", name, "")
            row[self._text_names[name]] = text
        return row

    def _fill(self, element: Element, place: _Field, row: dict[str, Any]) -> str | None:
        """Put the attributes and children into the row, and return the element's own text."""
        for key, value in element.items():
            if key not in _NOT_DATA:
                row[place.attributes.get(key) or self._new_attribute(element, place, key)] = value
        text: str | None = element.text
        if not (children := element[:]):
            return text.strip(_SPACE) or None if text and text[0] == "\n" else text
        is_mixed = _has_text(text) or _has_text("".join(filter(None, map(_TAIL, children))))
        if is_mixed and place is not self._record:
            return _markup(element)
        fields = place.children
        repeated: dict[str, list[Element]] = {}
        for child in children:
            inner = fields.get(child.tag) or self._new_field(child, place)
            if inner.is_list:
                repeated.setdefault(child.tag, []).append(child)
            elif inner.last_parent is element:
                inner.is_list = self._has_new_list = True
                repeated[child.tag] = [child]  # it may hold further lists
            else:
                inner.last_parent = element
                if len(child) or child.keys():
                    value = self._fill(child, inner, row)
                    if value is not None:
                        row[inner.name] = value
                elif (value := child.text) and value[0] == "\n":
                    row[inner.name] = value.strip(_SPACE) or None
                else:
                    row[inner.name] = value
        for tag, elements in repeated.items():
            self._fill_lists(elements, fields[tag], row)
        return _markup(element) if is_mixed else None

    def _fill_lists(self, elements: list[Element], place: _Field, row: dict[str, Any]) -> None:
        """Each column below the elements gets a list, with an entry for each of them."""
        entries: list[dict[str, Any]] = [{} for _ in elements]
        for element, entry in zip(elements, entries, strict=True):
            if (text := self._fill(element, place, entry)) is not None:
                entry[place.name] = text
        for name in dict.fromkeys(chain.from_iterable(entries)):
            row[name] = [entry.get(name) for entry in entries]

    def _new_attribute(self, element: Element, place: _Field, key: str) -> str:
        prefixes = {f"{{{uri}}}": f"{prefix}:" for prefix, uri in element.nsmap.items() if prefix}
        mark = prefixes.get(key.removesuffix(_local(key)), "@")
        place.attributes[key] = self._new_name(place.name, _local(key), mark)
        return place.attributes[key]

    def _new_field(self, element: Element, place: _Field) -> _Field:
        mark = f"{element.prefix}:" if element.prefix else ""
        name = self._new_name(place.name, _local(element.tag), mark, _has_namesake(element))
        self._fields.append(_Field(name, name in self._lists))
        return place.children.setdefault(element.tag, self._fields[-1])

    def _new_name(self, parent: str, local: str, mark: str, is_taken: bool = False) -> str:
        """The local name or, if another field has that, the one with its prefix or a number."""
        if len(self._names) >= MAX_FIELDS:
            raise LoadError(
                f"{self._label}: the records have more than {MAX_FIELDS:,} different fields. "
                "Check --xml-record-path."
            )
        parent = parent and f"{parent}."
        name = parent + local
        if name in self._names or is_taken:
            name = distinct_names([*self._names | {name}, parent + mark + local])[-1]
        self._names.add(name)
        return name


def _has_namesake(element: Element) -> bool:
    """As `media:title` has in `title`, which gets the plain name whichever comes first."""
    parent = element.getparent()
    plain = parent.tag.removesuffix(_local(parent.tag)) + _local(element.tag)
    found = element.getroottree().iter(plain) if plain != element.tag else ()
    return any(getattr(one.getparent(), "tag", None) == parent.tag for one in found)


def _markup(element: Element) -> str:
    """Text with elements in it, such as XHTML, as it was written."""
    inner = (etree.tostring(child, encoding="unicode") for child in element)
    return "".join([escape(element.text or ""), *inner]).strip(_SPACE)


def _has_text(text: str | None) -> bool:
    return bool(text and not text.isspace())


def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


def _explained(error: etree.XMLSyntaxError, label: str) -> LoadError:
    codes = etree.ErrorTypes
    cause = re.sub(
        r",? (use|try) XML_PARSE_HUGE.*|, line \d+, column \d+$", "", error.msg, flags=re.S
    )
    advice = {
        codes.ERR_TAG_NOT_FINISHED: "It is truncated: get a complete copy",
        codes.ERR_INVALID_ENCODING: "Name its encoding with --xml-encoding",
        codes.ERR_UNSUPPORTED_ENCODING: "Name its encoding with --xml-encoding",
        # .NET declares UTF-16 in files that it saves as UTF-8.
        codes.ERR_SPACE_REQUIRED: "Mend it, or name its real encoding with --xml-encoding",
        codes.ERR_UNDECLARED_ENTITY: "Entities in other files are not read: write it out",
        codes.WAR_UNDECLARED_ENTITY: "Entities in other files are not read: write it out",
    }.get(error.code, "Mend the file, or get a complete copy")
    line, column = error.position
    return LoadError(
        f"{label}, line {max(line, 1)}, column {column}: cannot read this as XML: "
        f"{cause.strip().rstrip('.')}. {advice}, then run again."
    )
