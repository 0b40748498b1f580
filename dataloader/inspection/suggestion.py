"""Chooses a part for each column: the id, the title, the body or a facet."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dataloader.destinations.squirro.project import RESERVED_FACETS
from dataloader.files.locations import is_output_file
from dataloader.frames import distinct_names, match_column
from dataloader.inspection.guesses import NAMES_A_CODE
from dataloader.inspection.survey import Column, Survey
from dataloader.mapping.facets_file import TIME_TYPES
from dataloader.mapping.layout import lower_snake
from dataloader.run.options import Options

_ID_NAMES = ("^(id|uuid|guid|key|pk)$", "(^|_)(id|uuid|guid|key|no|nr|number|code|sku|ref|isbn)$")
_TITLE_NAMES = ("^(title|headline|subject)$", "^(name|full_name|label)$", "_(title|name)$")
_BODY_NAMES = ("(^|_)(body|content|text|description|message|notes?|comments?|abstract|summary)$",)
_TIME_NAMES = ("created|published|posted", "^(date|time|timestamp)$", "")
_LONG_ON_AVERAGE, _LONG = 100, 400
_ROLES = {"map_url": "link", "map_created_at": "time", "map_file_data": "file"}
_NO_FACETS = ("map_id", "map_body", "map_url", "map_file_data", "map_abstract")


@dataclass(frozen=True)
class Suggestion:
    options: dict[str, Any]
    """For the load, beside those that the user gave."""
    facets: dict[str, dict[str, Any]]
    roles: dict[str, list[str]]


def for_rows(survey: Survey, given: Options) -> Suggestion:
    facets = {name: column.guess.entry for name, column in survey.columns.items()}
    is_table = "://" in (given.destination or "") and not is_output_file(given.destination)
    takes_a_key = is_table and not (given.key or given.map_id)
    key = _id_column(survey) if takes_a_key else None
    return Suggestion({"key": [key]} if key else {}, facets, {key: ["key"]} if key else {})


def for_items(survey: Survey, given: Options, defaults: Mapping[str, Any]) -> Suggestion:
    """`defaults` is the mapping that the source itself proposes."""
    chosen = dict(defaults) or _content(survey)
    if not given.key and "map_id" not in chosen:
        chosen = {"map_id": _id_column(survey), **chosen}
    options = {name: value for name, value in chosen.items() if value and not getattr(given, name)}
    roles: dict[str, list[str]] = {}
    no_facets = set()
    for option, value in (vars(given) | options).items():
        names = [value] if isinstance(value, str) else value
        for name in names if option.startswith("map_") and value else ():
            if column := match_column(name, survey.columns):
                role = _ROLES.get(option, option.removeprefix("map_").replace("_", " "))
                roles.setdefault(column, []).append(role)
                is_prose = option == "map_title" and _is_title(survey.columns[column])
                if option in _NO_FACETS or is_prose:
                    no_facets.add(column)
    facets = {
        name: _entry(column) for name, column in survey.columns.items() if name not in no_facets
    }
    reserved = [name for name in facets if name.strip().lower() in RESERVED_FACETS]
    renamed = distinct_names([*facets, *(f"item_{name.strip()}" for name in reserved)])
    for name, new in zip(reserved, renamed[len(facets) :], strict=True):
        facets[name] = {"name": new, **facets[name]}
    for name, entry in facets.items():
        roles.setdefault(name, []).append(f"facet {entry.get('name', '')}".strip())
    return Suggestion(options, facets, roles)


def _entry(column: Column) -> dict[str, Any]:
    is_list = column.data_type == "string" and column.share("bars") >= 0.1
    return column.guess.entry | ({"delimiter": "|"} if is_list else {})


def _nameable(survey: Survey) -> list[Column]:
    """Those that have values, and a name that is safe to print in a command."""
    return [one for one in survey.columns.values() if one.filled and one.name.isprintable()]


def _named(columns: Iterable[Column], patterns: Iterable[str]) -> list[Column]:
    names = {column: lower_snake(column.name) for column in columns}
    return [one for pattern in patterns for one in names if re.search(pattern, names[one])]


def _id_column(survey: Survey) -> str | None:
    if survey.primary_key:
        is_single = len(survey.primary_key) == 1 and survey.primary_key[0].isprintable()
        return survey.primary_key[0] if is_single else None
    if not survey.is_whole:
        return None  # a repeat further on would overwrite a row
    unique = [column for column in _nameable(survey) if survey.is_unique(column)]
    # Amounts, names and postcodes differ by chance, and the next file may repeat one.
    likely = [
        one
        for one in unique
        if one.data_type in ("string", "int") and not NAMES_A_CODE.search(lower_snake(one.name))
    ]
    plain = [one for one in likely if one.share("digits") == 1 and not one.share("spaces")]
    first = [one for one in plain if one.name == next(iter(survey.columns)) and not one.guess.doubt]
    found = _named(unique, _ID_NAMES[:1]) or first or _named(likely, _ID_NAMES)
    return found[0].name if found else None


def _is_title(column: Column) -> bool:
    return bool(_named([column], _TITLE_NAMES[:1])) or column.mean_length > 25


def _content(survey: Survey) -> dict[str, Any]:
    columns = [one for one in _nameable(survey) if not one.is_binary]
    texts = [one for one in columns if one.data_type == "string" and not one.guess.doubt]
    links = [one for one in texts if one.share("links") == 1]
    texts = [one for one in texts if one not in links]
    titled = _named(texts, _TITLE_NAMES)
    prose = [one for one in texts if one.share("spaces") and one not in titled[:1]]
    long = [one for one in prose if one.mean_length > _LONG_ON_AVERAGE or one.longest > _LONG]
    bodies = long or _named(prose, _BODY_NAMES)[:1]
    # In a list of values, a name that starts with a dash would pass for a flag.
    bodies = [one for one in bodies if not one.name.startswith("-")] or bodies[:1]
    others = [one for one in texts if one not in bodies]
    wordiest = sorted(others, key=lambda one: (-round(one.share("spaces")), -one.filled))
    title = titled or wordiest or [one for one in columns if one not in bodies] or columns
    dated = _named([one for one in columns if one.data_type in TIME_TYPES], _TIME_NAMES)
    is_plain = bodies and not any(one.share("markup") for one in bodies)
    return {
        "map_title": title and title[0].name,
        "map_body": [one.name for one in bodies],
        "body_mime": is_plain and "text/plain",
        "map_url": links and links[0].name,
        "map_created_at": dated and dated[0].name,
    }
