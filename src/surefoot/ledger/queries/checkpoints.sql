-- name: checkpoint
SELECT id, step, files FROM checkpoint WHERE project = :project AND key = :key;

-- name: save_checkpoint
INSERT INTO checkpoint (id, project, key, batch, step, files)
VALUES (:id, :project, :key, :batch, :step, :files)
    ON CONFLICT (project, key) DO UPDATE
   SET batch = excluded.batch, step = excluded.step, files = excluded.files;

-- name: want_checkpoint
UPDATE checkpoint SET batch = :batch
 WHERE project = :project AND key = :key AND batch NOT IN (SELECT id FROM batch WHERE hidden AND id = checkpoint.batch);

-- name: delete_checkpoint
DELETE FROM checkpoint WHERE project = :project AND key = :key;
