-- name: insert_note
INSERT INTO note (step, kind, position, text) VALUES (:step, :kind, :position, :text)
    ON CONFLICT (step, kind, position, text) DO NOTHING;

-- name: delete_notes_of_results
DELETE FROM note
 WHERE step = :step AND kind IN ('left_out', 'left_behind') AND position >= :start AND position < :stop;

-- name: kinds_of_notes
SELECT DISTINCT step, kind FROM step JOIN note ON note.step = step.id WHERE batch = :batch
 ORDER BY step, kind;

-- name: notes
SELECT * FROM note WHERE step = :step AND kind = :kind AND position >= :start AND position < :stop
 ORDER BY position, text LIMIT :limit;

-- name: count_notes
SELECT count(*) FROM note
 WHERE step = :step AND kind = :kind AND position >= :start AND position < :stop;
