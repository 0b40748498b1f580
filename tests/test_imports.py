"""Rules on imports that import-linter's layers (pyproject.toml) cannot state."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

PROJECT = Path(__file__).parents[1]

# What a built-in source may use of the engine. Add a name only if any plugin could use it.
FOR_SOURCES = {
    "dataloader": "DataSource",
    "dataloader.errors": "ConfigError LoadError suggestion",
    "dataloader.files": "DataFile FileSource",
    "dataloader.files.gathering": "Gathered",
    "dataloader.files.http": "HttpClient RefusedError basic_auth charset_of credentials_digest "
    "is_private_header parse_headers parse_links refusal",
    "dataloader.files.locations": "file_name is_http local_path public_name scheme_of split_url",
    "dataloader.files.packing.names": "EXTENSIONS",
    "dataloader.formats.json.layouts": "holds_records",
    "dataloader.formats.json.reader": "RecordReader faults_explained is_lines_name read_json",
    "dataloader.formats.json.records": "chunks_from_records flat_fields",
    "dataloader.formats.json.scanner": "JsonError JsonText TooLongError with_plain_line_ends",
    "dataloader.formats.json.blocks": "Block all_entries all_lines parse",
    "dataloader.formats.text": "BINARY UTF_8 UTF_8_IN_WESTERN WESTERN codec_name decode "
    "encoding_of read_text text_of",
    "dataloader.formats.xml": "read_xml",
    "dataloader.frames": "Chunk KIND MIXED Spool TEXT Unreadable chunk_from_rows "
    "distinct_names find_column loose_name match_column to_column to_rows to_text to_values",
    "dataloader.frames.schema": "ColumnType DECIMAL Definition INT Schema TEXT",
    "dataloader.frames.columns": "mixed",
    "dataloader.frames.series": "codes_of",
    "dataloader.frames.spool": "Lookahead",
    "dataloader.mapping.typing.times": "UNSORTED_DATE format_of parse_time",
    "dataloader.options.declaring": "seconds",
    "dataloader.options.secrets": "harmless is_secret_header is_secret_name masked_command "
    "redact remember without_credentials",
    "dataloader.options.streams": "options_of",
    "dataloader.plugins.change_log": "ChangeLog MUCH_LOG",
    "dataloader.plugins.source": "DataSource job_id",
    "dataloader.plugins.streams": "Checkpoint Complete Index Stream",
    "dataloader.retry": "DEFAULT_SECONDS Retry",
    "dataloader.sql": "VALUE",
    "dataloader.sql.catalog": "ListedTable list_tables",
    "dataloader.sql.databases": "Connection create_engine identity parse_url "
    "database_file translated_errors",
    "dataloader.sql.definitions": "defined_schema indexes",
    "dataloader.sql.dialects": "dialect_of",
    "dataloader.sql.query": "SqlQuery is_wildcard parse_query",
    "dataloader.sql.reader": "QueryReader ResultColumn Selection from_texts",
    "dataloader.sql.snapshots": "CANCEL_SECONDS Readers snapshot",
    "dataloader.squirro_api": "Client cluster_url",
    "dataloader.threads": "BoundedPool prefetch start_thread",
    "dataloader.values": "decode encode exact_number from_json to_json",
}


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too."""
    graph = grimp.build_graph("dataloader", "dataloader_sources", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules  # or CycleError


def engine_names(file):
    """The full name of each thing that the file uses of the engine."""
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            if name.partition(".")[0] != "dataloader":
                continue
            path, local = PROJECT.joinpath(*name.split(".")), alias.asname or alias.name
            used = [
                f"{name}.{one.attr}"
                for one in nodes
                if isinstance(one, ast.Attribute) and getattr(one.value, "id", None) == local
            ]
            is_module = path.is_dir() or path.with_suffix(".py").exists()
            yield from used if is_module and used else [name]


def test_sources_use_only_the_listed_names():
    listed = {f"{module}.{name}" for module, names in FOR_SOURCES.items() for name in names.split()}
    used = {name for file in (PROJECT / "sources").rglob("*.py") for name in engine_names(file)}
    assert sorted(used - listed) == []
