-- A store as format 1 writes it. Users have such files: never edit this to make a test pass.
PRAGMA page_size = 8192;
CREATE TABLE store (incarnation TEXT NOT NULL, index_is_stale INTEGER NOT NULL);
INSERT INTO store VALUES ('first', 0);
CREATE TABLE sources (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE facets (
    source INTEGER NOT NULL REFERENCES sources,
    name TEXT NOT NULL,
    data_type TEXT NOT NULL,
    settings TEXT NOT NULL,
    UNIQUE (source, name)
);
CREATE TABLE items (
    number INTEGER PRIMARY KEY,
    source INTEGER NOT NULL REFERENCES sources,
    id TEXT NOT NULL,
    json TEXT NOT NULL
);
CREATE TABLE ids (
    tier INTEGER NOT NULL,
    source INTEGER NOT NULL,
    id TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (tier, source, id)
) WITHOUT ROWID;
CREATE VIEW numbers AS SELECT source, id, number FROM ids WHERE tier IN (0, 1, 2);
CREATE TABLE retired (number INTEGER PRIMARY KEY);
CREATE TRIGGER retire AFTER DELETE ON items BEGIN
    INSERT INTO retired VALUES (old.number);
    DELETE FROM ids WHERE tier IN (0, 1, 2) AND source = old.source AND id = old.id;
END;
CREATE TABLE columns (
    field TEXT NOT NULL,
    block INTEGER NOT NULL,
    lines BLOB NOT NULL,
    UNIQUE (field, block)
);
CREATE VIRTUAL TABLE words USING fts5(
    title, text, content = '', tokenize = "ascii tokenchars '+#*&%$=<>'"
);
INSERT INTO words (words, rank) VALUES
    ('hashsize', 33554432), ('automerge', 0), ('crisismerge', 256), ('pgsz', 8000);
PRAGMA user_version = 1;
INSERT INTO sources VALUES (1, 'things');
INSERT INTO facets VALUES (1, 'size', 'int', '{}'), (1, 'tag', 'string', '{"visible":true}');
INSERT INTO retired VALUES (1024);
INSERT INTO ids VALUES (2, 1, '1', 1025);
INSERT INTO items VALUES
    (1025, 1, '1', '{"id":"1","title":"Zürich","body":"北京 C++","keywords":{"tag":["a","b"],"size":[7]}}');
INSERT INTO words (rowid, title, text) VALUES (1024, 'gone', ''), (1025, 'Zurich', '北 京 C + + a b');
INSERT INTO columns VALUES
    ('source', 1, CAST('1' || char(10) || '1' AS BLOB)),
    ('keywords.tag', 1, CAST('"b"' || char(10) || '"a","b"' AS BLOB)),
    ('keywords.size', 1, CAST(char(10) || '7' AS BLOB));
