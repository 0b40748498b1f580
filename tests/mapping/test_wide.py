"""Like columns are worked on as one. None may be read differently for what its neighbours hold."""

import random
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest

# By data type, the cells of some columns. The first of each tells how the others are read.
COLUMNS = {
    "float": [
        ["1.5", "1,234", "2.000", "7", "x", "n/a"],
        ["1,5", "1,234", "2.000", "7"],
        ["€1.25", "€3", "4", "$5"],
        ["$1.25", "$3", "12"],
        ["3", "4", "'5"],
    ],
    "decimal": [["1.50", "2"], ["1,50", "2.000"], ["1e3", "0.10"], ["7", "5%"]],
    "datetime": [
        ["25/04/2024", "03/04/2024"],
        ["04/25/2024", "03/04/2024"],
        ["2024-03-04 10:00:00", "2024-03-04T10:00:00+02:00", "soon"],
        ["2024-03-04 10:00:00", "4 March 2024"],
    ],
    "bool": [["yes", "no"], ["true", "0", "maybe"]],
    None: [
        [" a ", "b", "e\u0301"],
        [1, 2],
        [1.5, 2, Decimal("0.10")],
        [Decimal("1.50"), 3],
        [[1, 2], [], [None, 3]],
        [{"a": 1}, ["x", " y"]],
        [UUID(int=7), date(2024, 3, 4)],
    ],
}


@pytest.mark.parametrize("destination", ["items.jsonl", "rows.parquet"])
@pytest.mark.parametrize("seed", range(6))
def test_a_column_is_read_as_it_would_be_alone(load, destination, seed):
    rng = random.Random(seed)
    kinds = [(kind, cells) for kind, some in COLUMNS.items() for cells in some]
    columns = {f"c{number}": one for number, one in enumerate(rng.choices(kinds, k=24))}

    def cell(row, cells):
        return cells[0] if not row or rng.random() < 0.7 else rng.choice([*cells, None, ""])

    rows = [
        {"id": row, **{name: cell(row, cells) for name, (_, cells) in columns.items()}}
        for row in range(40)
    ]

    def loaded(names):
        chunks = [
            [{name: row[name] for name in ("id", *names)} for row in rows[start : start + 10]]
            for start in range(0, len(rows), 10)
        ]
        facets = {name: {"data_type": columns[name][0] or ""} for name in names}
        settings = {"map_id": "id", "facets": facets, "max_rejects": len(rows)}
        result = load(*chunks, destination=destination, job_id=" ".join(names), **settings)
        if destination.endswith("jsonl"):
            values = {int(item["id"]): item.get("keywords", {}) for item in result.items}
        else:
            values = {row["id"]: row for row in result.table.to_dicts()}
        return values, {int(reject.id): reject.reason for reject in result.rejects}

    together, rejected = loaded(list(columns))
    refused = set()
    for name in columns:
        alone, its_rejects = loaded([name])
        refused |= set(its_rejects)
        assert all(reason in rejected[row] for row, reason in its_rejects.items())
        assert [together[row].get(name) for row in together] == [
            alone[row].get(name) for row in together
        ]
    assert set(rejected) == refused
    assert len(together) > 5


def test_a_default_retypes_only_a_column_with_a_gap(load):
    facets = {name: {"data_type": "int", "default_value": [7, 8]} for name in "ab"}
    loaded = load("a,b\n1,\n2,3\n", destination="rows.parquet", facets=facets)
    assert loaded.table.rows() == [(1, [7, 8]), (2, [3])]


def test_digits_are_no_date_because_another_column_has_such_dates(load):
    text = "a,b\n2024-01-01,2024-01-01\n20240102,2024-01-02\n99991231,12031203\n"
    loaded = load(text, facets={"*": {"data_type": "date"}}, max_rejects=1)
    assert [(one.column, one.row["a"]) for one in loaded.rejects] == [("b", "99991231")]
