-- name: live_batches
SELECT * FROM batch WHERE ended_at IS NULL ORDER BY id;

-- name: recent_batches
SELECT * FROM batch
 WHERE id IN (SELECT id FROM batch WHERE ended_at IS NULL
              UNION SELECT id FROM (SELECT id FROM batch WHERE NOT hidden
                                     ORDER BY id DESC LIMIT :limit) AS newest)
 ORDER BY id;

-- name: batch
SELECT * FROM batch WHERE id = :id AND NOT hidden;

-- name: last_batch
SELECT * FROM batch WHERE NOT hidden ORDER BY id DESC LIMIT 1;

-- name: batch_already_submitted
SELECT batch, checksum FROM submission WHERE request = :request;

-- name: live_batches_like
SELECT id FROM batch WHERE ended_at IS NULL AND fingerprint = :fingerprint AND project = :project
 ORDER BY id;

-- name: batch_with_key
SELECT id FROM batch WHERE project = :project AND key = :key;

-- name: context
SELECT context FROM submission WHERE id = :submission;

-- name: earlier_batches
SELECT batch.id, batch.ended_at,
       (SELECT sum(failed + cancelled + skipped) FROM step WHERE step.batch = batch.id) AS unsuccessful
  FROM batch_after JOIN batch ON batch.id = batch_after.earlier WHERE batch_after.batch = :batch;

-- name: batches_waiting_for
SELECT batch.* FROM batch_after JOIN batch ON batch.id = batch_after.batch
 WHERE batch_after.earlier = :batch AND batch.ended_at IS NULL AND NOT batch.hidden ORDER BY batch.id;

-- name: groups
SELECT * FROM step_group WHERE batch = :batch ORDER BY name;

-- name: history
SELECT * FROM history WHERE batch = :batch ORDER BY sequence;

-- name: request_already_done
SELECT changed FROM history WHERE batch = :batch AND request = :request;

-- name: count_batch
UPDATE counter SET last_batch = last_batch + 1;

-- name: last_batch_number
SELECT last_batch FROM counter;

-- name: insert_batch
INSERT INTO batch (id, name, project, owner, fingerprint, submitted_at, ended_at, hidden, webhook,
                   documented)
VALUES (:id, :name, :project, :owner, :fingerprint, :submitted_at, :submitted_at, TRUE, :webhook,
        :documented);

-- name: touch_batch
UPDATE batch SET touched = :touched WHERE id = :id;

-- name: reveal_batch
UPDATE batch SET hidden = FALSE, ended_at = NULL, key = :key WHERE id = :id;

-- name: name_submission
UPDATE submission SET request = :request, checksum = :checksum WHERE id = :id;

-- name: await_client
UPDATE batch SET collected = 0 WHERE id = :id;

-- name: save_collected
UPDATE batch SET collected = sequence WHERE id = :id AND collected IS NOT NULL AND ended_at IS NOT NULL;

-- name: advance_collected
UPDATE batch SET collected = collected + 1 WHERE id = :id AND collected = sequence;

-- name: insert_batch_reads
INSERT INTO batch_reads (batch, earlier) VALUES (:batch, :earlier);

-- name: insert_submission
INSERT INTO submission (batch, request, context) VALUES (:batch, :request, :context);

-- name: insert_batch_after
INSERT INTO batch_after (batch, earlier) VALUES (:batch, :earlier);

-- name: delete_batch_after
DELETE FROM batch_after WHERE batch = :batch;

-- name: save_group
INSERT INTO step_group (batch, name, max_failures, max_parallel)
VALUES (:batch, :name, :max_failures, :max_parallel)
    ON CONFLICT (batch, name) DO UPDATE
   SET max_failures = excluded.max_failures, max_parallel = excluded.max_parallel;

-- name: longest_idle_periods
SELECT start, stop FROM idle_period WHERE batch = :batch ORDER BY stop - start DESC LIMIT :limit;

-- name: documented_batches
SELECT * FROM batch WHERE documented AND NOT hidden AND id < :before ORDER BY id DESC LIMIT :limit;

-- name: documented_batches_in
SELECT * FROM batch WHERE documented AND NOT hidden AND project = :project AND id < :before
 ORDER BY id DESC LIMIT :limit;

-- name: recent_batches_in
SELECT * FROM batch
 WHERE id IN (SELECT id FROM batch WHERE ended_at IS NULL AND project = :project
              UNION SELECT id FROM (SELECT id FROM batch WHERE project = :project AND NOT hidden
                                     ORDER BY id DESC LIMIT :limit) AS newest)
 ORDER BY id;

-- name: last_batch_of
SELECT * FROM batch WHERE owner = :owner AND NOT hidden ORDER BY id DESC LIMIT 1;

-- name: all_batches
SELECT * FROM batch WHERE NOT hidden ORDER BY id;
