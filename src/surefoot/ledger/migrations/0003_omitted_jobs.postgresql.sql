ALTER TABLE step ADD COLUMN omitted INTEGER NOT NULL DEFAULT 0 CHECK (omitted >= 0);
ALTER TABLE step DROP CONSTRAINT step_check;
ALTER TABLE step ADD CONSTRAINT step_check
    CHECK (waiting + ready + running + succeeded + failed + cancelled + skipped + omitted = total);

-- A view keeps the columns that its table had when the view was made.
CREATE OR REPLACE VIEW kept_step AS
SELECT step.* FROM step JOIN batch ON batch.id = step.batch WHERE NOT hidden;
