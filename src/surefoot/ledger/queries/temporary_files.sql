-- name: insert_temporary_file
INSERT INTO temporary_file (step, position, result, digest)
VALUES (:step, :position, :result, :digest)
    ON CONFLICT (step, position, result, digest) DO NOTHING;

-- name: results_without_temporary_files
-- A cached result counts even if it was withdrawn in the same round, to be made again.
SELECT position, result FROM job_files
 WHERE step = :step AND position >= :start AND position < :stop AND result IS NOT NULL
   AND NOT EXISTS (SELECT 1 FROM temporary_file AS own
                    WHERE own.step = :step AND own.position = job_files.position
                      AND own.result = job_files.result);

-- name: pin_temporary_files
UPDATE temporary_file SET is_pinned = TRUE WHERE step = :step AND position = :position;

-- name: mark_temporary_files_due
UPDATE temporary_file SET is_due = TRUE
 WHERE step = :step AND position >= :start AND position < :stop
   AND NOT EXISTS (SELECT 1 FROM tombstone WHERE tombstone.digest = temporary_file.digest);

-- name: due_temporary_files
-- A file that is held until some batch ends stays due, and is listed once that batch has ended.
SELECT digest FROM temporary_file
 WHERE is_due AND NOT EXISTS (
        SELECT 1 FROM temporary_use AS used
         WHERE used.digest = temporary_file.digest AND used.step = temporary_file.step
           AND used.position = temporary_file.position AND used.is_held)
 LIMIT :limit;

-- name: clear_due_temporary_file
UPDATE temporary_file SET is_due = FALSE WHERE digest = :digest AND is_due;

-- name: uses_of_temporary_file
-- The newest come first, because they are the most likely to be needed still.
SELECT batch, name, position, is_held FROM temporary_use
 WHERE digest = :digest AND (is_live OR is_held) ORDER BY result DESC;

-- name: object_is_not_only_temporary
-- The `|| ''` keeps SQLite off the index on `kind`.
SELECT 1 FROM reference
 WHERE digest = :digest AND kind || '' <> 'shared'
   AND (kind || '' <> 'result'
        OR NOT EXISTS (SELECT 1 FROM temporary_file AS own
                        WHERE own.digest = :digest AND own.result = holder)
        OR EXISTS (
            SELECT 1 FROM job_files
             WHERE job_files.result = holder AND NOT EXISTS (
                    SELECT 1 FROM temporary_file AS own
                     WHERE own.step = job_files.step AND own.position = job_files.position
                       AND own.result = holder AND own.digest = :digest)))
 LIMIT 1;

-- name: positions_being_made_again
SELECT position FROM job_files WHERE step = :step AND forced AND miss = 'temporary';

-- name: returns_of_result
SELECT returns FROM result WHERE id = :id;

-- name: object_is_temporary
SELECT 1 FROM temporary_file WHERE digest = :digest LIMIT 1;
