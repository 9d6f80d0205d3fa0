-- The statements named move_batch_* run in the order written here.

-- name: move_batch_itself
UPDATE batch SET project = :project WHERE id = :batch;

-- name: move_batch_usage
UPDATE usage SET project = :project WHERE batch = :batch;

-- name: move_batch_inputs
UPDATE reference SET project = :project WHERE kind = 'input' AND holder = :batch;

-- name: move_batch_results
UPDATE result SET project = :project
 WHERE batch = :batch AND id IN (SELECT result FROM batch_result WHERE batch = :batch);

-- name: move_batch_result_references
UPDATE reference SET project = :project
 WHERE kind = 'result' AND holder IN (
        SELECT id FROM result
         WHERE batch = :batch AND id IN (SELECT result FROM batch_result WHERE batch = :batch));

-- name: move_batch_cache_entries
-- If the new project already has a result for a key, it keeps that result.
INSERT INTO cache_entry (project, key, result)
SELECT :project, cache_entry.key, id FROM result JOIN cache_entry ON cache_entry.result = id
 WHERE batch = :batch AND id IN (SELECT result FROM batch_result WHERE batch = :batch)
    ON CONFLICT (project, key) DO NOTHING;

-- name: move_batch_old_cache_entries
DELETE FROM cache_entry
 WHERE project <> :project AND result IN (
        SELECT id FROM result
         WHERE batch = :batch AND id IN (SELECT result FROM batch_result WHERE batch = :batch));

-- name: move_batch_old_shares
DELETE FROM reference
 WHERE kind = 'shared' AND holder IN (SELECT result FROM batch_result WHERE batch = :batch);

-- name: move_batch_shares
INSERT INTO reference (digest, project, kind, holder)
SELECT DISTINCT digest, project, 'shared', holder FROM needed_share
 WHERE holder IN (SELECT result FROM batch_result WHERE batch = :batch);

-- name: move_batch_rival_checkpoint_references
-- If the new project already has a checkpoint for a key, it keeps that checkpoint.
DELETE FROM reference WHERE kind = 'checkpoint' AND holder IN (
    SELECT own.id FROM checkpoint AS own JOIN checkpoint AS rival ON rival.key = own.key
     WHERE own.batch = :batch AND rival.project = :project);

-- name: move_batch_rival_checkpoints
DELETE FROM checkpoint
 WHERE batch = :batch AND EXISTS (
        SELECT 1 FROM checkpoint AS rival WHERE rival.project = :project AND rival.key = checkpoint.key);

-- name: move_batch_checkpoints
UPDATE checkpoint SET project = :project WHERE batch = :batch;

-- name: move_batch_checkpoint_references
UPDATE reference SET project = :project
 WHERE kind = 'checkpoint' AND holder IN (SELECT id FROM checkpoint WHERE batch = :batch);

-- name: batch_with_key_of
SELECT id FROM batch WHERE project = :project AND key = (SELECT key FROM batch WHERE id = :batch);

-- name: linked_batches
SELECT * FROM batch
 WHERE NOT hidden AND id <> :batch AND id IN (
        SELECT earlier FROM batch_after WHERE batch = :batch
         UNION SELECT earlier FROM batch_reads WHERE batch = :batch
         UNION SELECT batch FROM batch_after WHERE earlier = :batch
         UNION SELECT batch FROM batch_reads WHERE earlier = :batch)
 ORDER BY id;
