-- Times are seconds since 1970. They are for the record: order comes from a batch's sequence.

CREATE TABLE counter (
    last_id INTEGER NOT NULL
);
INSERT INTO counter VALUES (0);

CREATE TABLE batch (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    name         TEXT NOT NULL,
    project      TEXT NOT NULL,
    key          TEXT,
    request      TEXT NOT NULL UNIQUE,  -- Chosen by the client, so that a resent submission is one.
    submitted_at REAL NOT NULL,
    ended_at     REAL,
    sequence     INTEGER NOT NULL DEFAULT 0,
    UNIQUE (project, key)
);
CREATE INDEX batch_live ON batch (id) WHERE ended_at IS NULL;

-- What is large and never changes stands apart from the rows that every commit rewrites.
CREATE TABLE batch_context (
    batch   INTEGER PRIMARY KEY REFERENCES batch,
    context BLOB NOT NULL
);

CREATE TABLE step (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    batch     INTEGER NOT NULL REFERENCES batch,
    name      TEXT NOT NULL,
    paused    BOOLEAN NOT NULL DEFAULT FALSE,
    stopped   BOOLEAN NOT NULL DEFAULT FALSE,  -- Cancelled as a whole.
    total     INTEGER NOT NULL,
    waiting   INTEGER NOT NULL DEFAULT 0 CHECK (waiting >= 0),
    ready     INTEGER NOT NULL CHECK (ready >= 0),
    running   INTEGER NOT NULL DEFAULT 0 CHECK (running >= 0),
    succeeded INTEGER NOT NULL DEFAULT 0 CHECK (succeeded >= 0),
    failed    INTEGER NOT NULL DEFAULT 0 CHECK (failed >= 0),
    cancelled INTEGER NOT NULL DEFAULT 0 CHECK (cancelled >= 0),
    skipped   INTEGER NOT NULL DEFAULT 0 CHECK (skipped >= 0),
    CHECK (waiting + ready + running + succeeded + failed + cancelled + skipped = total),
    UNIQUE (batch, name)
);

CREATE TABLE step_spec (
    step     INTEGER PRIMARY KEY REFERENCES step,
    settings BLOB NOT NULL,  -- As they are now; the spec keeps them as they were submitted.
    spec     BLOB NOT NULL
);

CREATE TABLE item_page (
    step   INTEGER NOT NULL REFERENCES step,
    source INTEGER NOT NULL,
    page   INTEGER NOT NULL,
    data   BLOB NOT NULL,
    PRIMARY KEY (step, source, page)
);

-- Jobs that were never handed out: positions from start up to, but not including, stop.
CREATE TABLE span (
    step   INTEGER NOT NULL REFERENCES step,
    state  TEXT NOT NULL,
    reason TEXT NOT NULL,  -- Empty for none, as it is part of the key.
    stop   INTEGER NOT NULL,
    start  INTEGER NOT NULL CHECK (0 <= start AND start < stop),
    PRIMARY KEY (step, stop, state, reason)
) WITHOUT ROWID;

CREATE TABLE job (
    step             INTEGER NOT NULL REFERENCES step,
    position         INTEGER NOT NULL,
    state            TEXT NOT NULL,
    reason           TEXT,
    current_attempt  INTEGER,
    accepted_attempt INTEGER,
    attempts         INTEGER NOT NULL,
    failures         INTEGER NOT NULL,
    losses           INTEGER NOT NULL,
    memory_bytes     INTEGER,
    output_sequence  INTEGER,  -- When it ended, if it printed anything.
    PRIMARY KEY (step, position),
    CHECK (current_attempt IS NULL OR accepted_attempt IS NULL)
) WITHOUT ROWID;
CREATE INDEX job_not_succeeded ON job (step, state, position) WHERE state <> 'succeeded';
CREATE INDEX job_with_output ON job (step, output_sequence) WHERE output_sequence IS NOT NULL;

CREATE TABLE attempt (
    step                 INTEGER NOT NULL,
    position             INTEGER NOT NULL,
    id                   INTEGER NOT NULL,
    number               INTEGER NOT NULL,
    node                 TEXT NOT NULL,
    millicpus            INTEGER NOT NULL,
    memory_bytes         INTEGER NOT NULL,
    gpus                 INTEGER NOT NULL,
    disk_bytes           INTEGER NOT NULL,
    stop_state           TEXT,  -- What its job becomes, once it has been told to stop.
    stop_reason          TEXT,
    started_at           REAL,
    started_sequence     INTEGER,
    ended_at             REAL,
    ended_sequence       INTEGER,
    reason               TEXT,  -- NULL until it ends.
    exit_code            INTEGER,
    signal               INTEGER,
    cpu_seconds          REAL,
    peak_memory_bytes    INTEGER,
    peak_memory_is_bound BOOLEAN,
    dropped_log_bytes    INTEGER,
    evidence             BLOB,
    PRIMARY KEY (step, position, id)
) WITHOUT ROWID;

-- Where in the store each stretch of an attempt's stdout (1) or stderr (2) is.
CREATE TABLE log_chunk (
    attempt        INTEGER NOT NULL,
    stream         INTEGER NOT NULL,
    stop           INTEGER NOT NULL,
    length         INTEGER NOT NULL,
    batch          INTEGER NOT NULL,
    segment        INTEGER,  -- NULL if the store refused it.
    segment_offset INTEGER NOT NULL,
    PRIMARY KEY (attempt, stream, stop)
) WITHOUT ROWID;

CREATE TABLE node (
    id           TEXT PRIMARY KEY,
    name         TEXT NOT NULL,
    pool         TEXT NOT NULL,
    state        TEXT NOT NULL,
    reason       TEXT,
    evidence     BLOB,
    millicpus    INTEGER NOT NULL,
    memory_bytes INTEGER NOT NULL,
    gpus         INTEGER NOT NULL,
    disk_bytes   INTEGER NOT NULL,
    position     INTEGER NOT NULL,  -- How much of its stream of reports is in this ledger.
    started_at   REAL NOT NULL,
    ended_at     REAL
);
CREATE INDEX node_live ON node (id) WHERE ended_at IS NULL;

CREATE TABLE history (
    batch    INTEGER NOT NULL REFERENCES batch,
    sequence INTEGER NOT NULL,
    at       REAL NOT NULL,
    event    TEXT NOT NULL,
    message  TEXT NOT NULL,
    step     INTEGER,
    position INTEGER,
    request  TEXT,
    changed  INTEGER NOT NULL,
    PRIMARY KEY (batch, sequence)
) WITHOUT ROWID;
