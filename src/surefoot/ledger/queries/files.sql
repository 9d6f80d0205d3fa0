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

-- name: job_files
SELECT result, stands, owed, miss, forced, evidence, cids, next_key, result.key, result.job AS made_by
  FROM job_files LEFT JOIN result ON result.id = job_files.result
 WHERE job_files.step = :step AND job_files.position = :position;

-- name: standing_results
SELECT position, result, not_before_ns FROM job_files
 WHERE step = :step AND position >= :start AND position < :stop AND stands
 ORDER BY position LIMIT :limit;

-- name: result_files
SELECT files FROM result WHERE id = :id;

-- name: misses
SELECT position FROM job_files
 WHERE step = :step AND position >= :start AND position < :stop AND miss IS NOT NULL
 ORDER BY position LIMIT :limit;

-- name: result
SELECT * FROM result WHERE id = :id;

-- name: job_records
SELECT job_files.position, result, miss, forced, evidence, result.key
  FROM job_files LEFT JOIN result ON result.id = job_files.result
 WHERE job_files.step = :step AND job_files.position IN (:values);

-- name: cache_entries
SELECT key, result FROM cache_entry WHERE project = :project AND key IN (:values);

-- name: results_to_compare
SELECT id, project, recipe, command FROM result WHERE id IN (:values);

-- name: insert_result
INSERT INTO result (id, project, batch, step, position, job, key, files, command, recipe)
SELECT :id, :project, :batch, step, position, :job, next_key, :files, next_command, next_recipe
  FROM job_files WHERE step = :step AND position = :position;

-- name: save_cache_entry
INSERT INTO cache_entry (project, key, result) SELECT :project, key, id FROM result WHERE id = :id
    ON CONFLICT (project, key) DO UPDATE SET result = excluded.result;

-- name: delete_cache_entry
DELETE FROM cache_entry WHERE project = :project AND key = (SELECT key FROM result WHERE id = :id)
   AND result = :id;

-- name: save_hit
INSERT INTO job_files (step, position, result, stands, owed, taken, is_inner, not_before_ns)
VALUES (:step, :position, :result, TRUE, :owed, :owed, :is_inner, :not_before_ns)
    ON CONFLICT (step, position) DO UPDATE
   SET result = excluded.result, stands = TRUE, owed = excluded.owed, taken = excluded.taken,
       is_inner = excluded.is_inner, not_before_ns = excluded.not_before_ns, miss = NULL, evidence = NULL;

-- name: save_miss
INSERT INTO job_files (step, position, miss, evidence, next_key, next_command, next_recipe, not_before_ns)
VALUES (:step, :position, :miss, :evidence, :key, :command, :recipe, :not_before_ns)
    ON CONFLICT (step, position) DO UPDATE
   SET miss = excluded.miss, evidence = excluded.evidence, next_key = excluded.next_key,
       next_command = excluded.next_command, next_recipe = excluded.next_recipe,
       not_before_ns = excluded.not_before_ns;

-- name: save_job_result
UPDATE job_files
   SET result = :id, stands = :stands, owed = :owed, taken = :owed, forced = FALSE,
       next_key = NULL, next_command = NULL, next_recipe = NULL
 WHERE step = :step AND position = :position;

-- name: save_job_evidence
INSERT INTO job_files (step, position, evidence) VALUES (:step, :position, :evidence)
    ON CONFLICT (step, position) DO UPDATE SET miss = NULL, evidence = excluded.evidence;

-- name: withdraw_results
UPDATE job_files SET stands = FALSE, owed = NULL
 WHERE step = :step AND position >= :start AND position < :stop;

-- name: force_jobs
UPDATE job_files SET forced = TRUE, miss = :miss, evidence = :evidence
 WHERE step = :step AND position >= :start AND position < :stop;

-- name: unpublished
SELECT position FROM job_files WHERE step = :step AND owed + 0 > 0;

-- name: count_unpublished
SELECT count(owed) AS count FROM job_files
 WHERE step = :step AND position >= :start AND position < :stop;

-- name: owed
SELECT owed, job_files.step, job_files.position, result.id AS result, files, miss, is_inner, not_before_ns
  FROM job_files JOIN result ON result.id = job_files.result
 WHERE owed IS NOT NULL AND (SELECT batch FROM step WHERE id = job_files.step) = :batch
 ORDER BY owed LIMIT :limit;

-- name: taken_since
SELECT taken, step, position, result, is_inner, not_before_ns
  FROM step JOIN job_files ON job_files.step = step.id
 WHERE batch = :batch AND stands AND taken > :taken ORDER BY taken LIMIT :limit;

-- name: settle_owed
-- No row back means that the job was reopened while its outputs were being published.
UPDATE job_files SET owed = NULL WHERE owed = :owed RETURNING position;

-- name: published
SELECT * FROM published WHERE path = :path;

-- name: published_among
SELECT * FROM published WHERE path IN (:values);

-- name: first_published
SELECT path FROM published WHERE path >= :low AND path < :high LIMIT 1;

-- name: published_by_newer
-- The outputs that a batch has yet to publish, where a later batch has published since.
SELECT published.path, published.root, published.batch, count(*) OVER () AS count
  FROM output JOIN published ON published.path = output.path
  LEFT JOIN job_files ON job_files.step = output.step AND job_files.position = output.position
 WHERE output.batch = :batch AND published.batch > :batch
   AND (job_files.step IS NULL OR NOT job_files.stands OR job_files.owed IS NOT NULL)
 ORDER BY published.path LIMIT 1;

-- name: save_published
INSERT INTO published (path, result, root, batch, not_before_ns, etags)
VALUES (:path, :result, :root, :batch, :not_before_ns, :etags)
    ON CONFLICT (path) DO UPDATE
   SET result = excluded.result, root = excluded.root, batch = excluded.batch,
       not_before_ns = excluded.not_before_ns, etags = excluded.etags;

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

-- name: finding
SELECT answer FROM finding WHERE batch = :batch AND target = :target;

-- name: insert_finding
INSERT INTO finding (batch, target, answer) VALUES (:batch, :target, :answer)
    ON CONFLICT (batch, target) DO NOTHING;

-- name: checkpoint
SELECT step, files FROM checkpoint WHERE project = :project AND key = :key;

-- name: save_checkpoint
INSERT INTO checkpoint (id, project, key, batch, step, files)
VALUES (:id, :project, :key, :batch, :step, :files)
    ON CONFLICT (project, key) DO UPDATE
   SET batch = excluded.batch, step = excluded.step, files = excluded.files
RETURNING id;

-- name: want_checkpoint
UPDATE checkpoint SET batch = :batch
 WHERE project = :project AND key = :key AND batch NOT IN (SELECT id FROM batch WHERE hidden AND id = checkpoint.batch);

-- name: delete_checkpoint
DELETE FROM checkpoint WHERE project = :project AND key = :key RETURNING id;

-- name: delete_empty_findings
DELETE FROM finding WHERE batch = :batch AND answer = :empty;

-- name: save_cids
UPDATE job_files SET cids = :cids WHERE owed = :owed;
