-- name: save_offer
INSERT INTO offer (step, key, data) VALUES (:step, :key, :data)
    ON CONFLICT (step, key) DO UPDATE SET data = excluded.data;

-- name: any_offer
SELECT 1 FROM offer WHERE step = :step LIMIT 1;

-- name: offers
SELECT data FROM offer WHERE step = :step AND key IN (:values);

-- name: offers_of_batch
SELECT data FROM step JOIN offer ON offer.step = step.id WHERE batch = :batch;

-- name: insert_adopted_result
INSERT INTO result (id, project, batch, step, position, job, key, files, command, recipe, returns,
                    origin)
VALUES (:id, :project, :batch, :step, :position, :job, :key, :files, :command, :recipe, :returns,
        :origin);

-- name: whole_results
SELECT * FROM result WHERE id IN (:values);

-- name: save_workflow_files
INSERT INTO workflow_files (step, data) VALUES (:step, :data)
    ON CONFLICT (step) DO UPDATE SET data = excluded.data;

-- name: workflow_files
SELECT data FROM step JOIN workflow_files ON workflow_files.step = step.id
 WHERE batch = :batch ORDER BY step.id;
