-- SQLite cannot change a table's CHECK, so the table is made again. It is not renamed into place,
-- because versions of SQLite differ in what a rename does to the tables that refer to it.
CREATE TABLE step_before AS SELECT * FROM step;
CREATE TABLE step_sequence AS SELECT name, seq FROM sqlite_sequence WHERE name = 'step';
DROP TABLE step;
CREATE TABLE step (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    batch     INTEGER NOT NULL REFERENCES batch,
    name      TEXT NOT NULL,
    paused    BOOLEAN NOT NULL DEFAULT FALSE,
    stopped   BOOLEAN NOT NULL DEFAULT FALSE,  -- Cancelled as a whole.
    total     INTEGER NOT NULL,
    waiting   INTEGER NOT NULL CHECK (waiting >= 0),
    ready     INTEGER NOT NULL DEFAULT 0 CHECK (ready >= 0),
    running   INTEGER NOT NULL DEFAULT 0 CHECK (running >= 0),
    succeeded INTEGER NOT NULL DEFAULT 0 CHECK (succeeded >= 0),
    failed    INTEGER NOT NULL DEFAULT 0 CHECK (failed >= 0),
    cancelled INTEGER NOT NULL DEFAULT 0 CHECK (cancelled >= 0),
    skipped   INTEGER NOT NULL DEFAULT 0 CHECK (skipped >= 0),
    cached    INTEGER NOT NULL DEFAULT 0 CHECK (cached >= 0),
    publishing INTEGER NOT NULL DEFAULT 0 CHECK (publishing >= 0),
    omitted   INTEGER NOT NULL DEFAULT 0 CHECK (omitted >= 0),
    CHECK (waiting + ready + running + succeeded + failed + cancelled + skipped + omitted = total),
    UNIQUE (batch, name)
);
INSERT INTO step SELECT *, 0 FROM step_before;
-- The id of a step that gc has removed is never used again, because results still name it.
DELETE FROM sqlite_sequence WHERE name = 'step';
INSERT INTO sqlite_sequence SELECT name, seq FROM step_sequence;
DROP TABLE step_before;
DROP TABLE step_sequence;
