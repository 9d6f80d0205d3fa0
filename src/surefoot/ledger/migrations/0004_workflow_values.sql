-- What a job wrote to $SUREFOOT_RETURN, as a JSON object of texts. NULL if it wrote nothing.
ALTER TABLE attempt ADD COLUMN returns BLOB;
ALTER TABLE result ADD COLUMN returns BLOB;

-- The item of a dynamic step's job. A job with no row here is still a placeholder.
CREATE TABLE late_item (
    step        INTEGER NOT NULL REFERENCES step,
    position    INTEGER NOT NULL,
    placeholder INTEGER NOT NULL,  -- The position of the placeholder that the job came from.
    outer_item  INTEGER NOT NULL,  -- Which combination of the step's other sources it has.
    data        BLOB NOT NULL,     -- Its values from the late source.
    made_from   TEXT,              -- For a placeholder's first job, the digest of the sheet or list.
    PRIMARY KEY (step, position)
) WITHOUT ROWID;
CREATE INDEX late_item_of_placeholder ON late_item (step, placeholder, position);

-- The resources that were worked out for one job, as a map from fields of the step's settings.
CREATE TABLE job_resources (
    step     INTEGER NOT NULL REFERENCES step,
    position INTEGER NOT NULL,
    fields   BLOB NOT NULL,
    PRIMARY KEY (step, position)
) WITHOUT ROWID;

-- The output at this path was not published. The row says only which result last had the path.
ALTER TABLE published ADD COLUMN is_withheld BOOLEAN NOT NULL DEFAULT FALSE;

-- An object of a result, which one job that took the result has only as a temporary output.
CREATE TABLE temporary_file (
    step      INTEGER NOT NULL REFERENCES step,
    position  INTEGER NOT NULL,
    result    INTEGER NOT NULL,
    digest    TEXT NOT NULL,
    is_due    BOOLEAN NOT NULL DEFAULT FALSE,  -- The job's readers are done with it.
    is_pinned BOOLEAN NOT NULL DEFAULT FALSE,  -- The job's objects stay until its batch ends.
    PRIMARY KEY (step, position, result, digest)
) WITHOUT ROWID;
CREATE INDEX temporary_file_of_object ON temporary_file (digest, result);
CREATE INDEX temporary_file_due ON temporary_file (digest) WHERE is_due;

CREATE VIEW temporary_use AS
SELECT digest, result, own.step, position, step.name, step.batch, ended_at IS NULL AS is_live,
       (ended_at IS NULL AND EXISTS (
            SELECT 1 FROM temporary_file AS other
             WHERE other.step = own.step AND other.position = own.position AND other.is_pinned))
       OR EXISTS (SELECT 1 FROM batch_reads JOIN batch AS later ON later.id = batch_reads.batch
                   WHERE earlier = step.batch AND later.ended_at IS NULL) AS is_held
  FROM temporary_file AS own JOIN step ON step.id = own.step JOIN batch ON batch.id = step.batch;

-- The results that a submitter's directory already had, by the cache key without its inherited
-- variables. Only the jobs of this step may take them.
CREATE TABLE offer (
    step INTEGER NOT NULL REFERENCES step,
    key  TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (step, key)
);
-- Where a result that came from an offer was made. Such a result has an empty `job`, no attempt and
-- no cache entry.
ALTER TABLE result ADD COLUMN origin BLOB;

-- The workflow file of a submission, with its modules and sheets. `step` is its first step.
CREATE TABLE workflow_files (
    step INTEGER PRIMARY KEY REFERENCES step,
    data BLOB NOT NULL
);

-- Consecutive function calls of a step, from the position `start`.
CREATE TABLE call_page (
    step  INTEGER NOT NULL REFERENCES step,
    start INTEGER NOT NULL,
    data  BLOB NOT NULL,
    PRIMARY KEY (step, start)
);
-- What a call returned: the pickle itself if it is small, and otherwise an object in the store.
ALTER TABLE result ADD COLUMN value BLOB;
ALTER TABLE result ADD COLUMN value_digest TEXT;
ALTER TABLE result ADD COLUMN value_size INTEGER;
-- What a call raised, as a pickle.
ALTER TABLE attempt ADD COLUMN raised BLOB;
