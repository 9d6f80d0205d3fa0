-- name: insert_input
INSERT INTO input (step, entry, text, refs) VALUES (:step, :entry, :text, :refs)
    ON CONFLICT (step, entry, text) DO NOTHING;

-- name: input
SELECT refs FROM input WHERE step = :step AND entry = :entry AND text = :text;

-- name: inputs_after
SELECT entry, text, refs FROM input
 WHERE step = :step AND (entry, text) > (:entry, :text) ORDER BY entry, text LIMIT :limit;

-- name: insert_output
INSERT INTO output (batch, path, step, position, number, declared)
VALUES (:batch, :path, :step, :position, :number, :declared)
    ON CONFLICT (batch, path) DO NOTHING;

-- name: outputs
SELECT * FROM output WHERE batch = :batch;

-- name: first_output
SELECT * FROM output WHERE batch = :batch AND path >= :low AND path < :high ORDER BY path LIMIT 1;

-- name: finding
SELECT answer FROM finding WHERE batch = :batch AND target = :target;

-- name: insert_finding
INSERT INTO finding (batch, target, answer) VALUES (:batch, :target, :answer)
    ON CONFLICT (batch, target) DO NOTHING;

-- name: delete_empty_findings
DELETE FROM finding WHERE batch = :batch AND answer = :empty;

-- name: inputs
SELECT entry, text, refs FROM step JOIN input ON input.step = step.id WHERE batch = :batch;

-- name: outputs_at
SELECT * FROM output WHERE batch = :batch AND path IN (:values);

-- name: outputs_between
SELECT * FROM output WHERE batch = :batch AND path >= :low AND path < :high;
