-- Failures grouped by what went wrong.

-- The kinds of error message with which a step's jobs have failed. Each text is a list of pieces,
-- one on each line. The pattern decides which messages belong together, and the title keeps every
-- piece that all of those messages share.
CREATE TABLE step_error (
    step    INTEGER NOT NULL REFERENCES step,
    id      INTEGER NOT NULL,
    pattern TEXT NOT NULL,
    title   TEXT NOT NULL,
    PRIMARY KEY (step, id)
) WITHOUT ROWID;

-- A failed job's row in `step_error`. It is 0 if the job gave no message, or failed under an older
-- format. Such jobs are grouped by their reason and their code alone.
ALTER TABLE job ADD COLUMN error INTEGER NOT NULL DEFAULT 0;
CREATE INDEX job_by_error ON job (step, reason, code, error, position) WHERE state = 'failed';

-- The table of returns.

-- Tells whether a step has returned anything. A job that returns nothing has no entry. Queries
-- repeat the sum, which keeps SQLite from reading all of the step's attempts by the primary key.
CREATE INDEX attempt_with_returns ON attempt ((step + 0), position) WHERE returns IS NOT NULL;

-- Forms

-- A registered workflow's name is unique only within its project.
CREATE TABLE registered_workflow (
    project       TEXT NOT NULL,
    name          TEXT NOT NULL,
    registration  BLOB NOT NULL,
    registered_by TEXT NOT NULL,
    registered_at REAL NOT NULL,
    PRIMARY KEY (project, name)
);
INSERT INTO registered_workflow (project, name, registration, registered_by, registered_at)
SELECT project, name, registration, registered_by, registered_at FROM workflow;
DROP TABLE workflow;

-- The form and the values that made a batch. The form may have been deleted since.
CREATE TABLE form_run (
    batch       INTEGER PRIMARY KEY REFERENCES batch,
    project     TEXT NOT NULL,  -- The form's project, even if the batch has moved.
    workflow    TEXT NOT NULL,
    path        BLOB NOT NULL,
    destination BLOB NOT NULL,
    params      BLOB NOT NULL,
    warnings    BLOB NOT NULL
);
CREATE INDEX form_run_destination ON form_run (destination, batch);

-- A checksum of what was asked for, so that an idempotency key cannot stand for two requests.
ALTER TABLE submission ADD COLUMN checksum TEXT;
