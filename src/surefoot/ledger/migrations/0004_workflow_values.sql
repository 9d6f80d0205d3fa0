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
