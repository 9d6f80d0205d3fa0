-- name: workflows
SELECT * FROM registered_workflow ORDER BY project, name;

-- name: workflows_named
SELECT * FROM registered_workflow WHERE name = :name ORDER BY project;

-- name: workflow
SELECT * FROM registered_workflow WHERE project = :project AND name = :name;

-- name: save_workflow
INSERT INTO registered_workflow
       (name, project, registration, registered_by, registered_at, keeps_destination)
VALUES (:name, :project, :registration, :registered_by, :registered_at, :keeps_destination)
    ON CONFLICT (project, name) DO UPDATE
   SET registration = excluded.registration, keeps_destination = excluded.keeps_destination,
       registered_by = excluded.registered_by, registered_at = excluded.registered_at;

-- name: delete_workflow
DELETE FROM registered_workflow WHERE project = :project AND name = :name;

-- name: delete_workflows
DELETE FROM registered_workflow WHERE project = :project;

-- name: form_run
-- No row back means that the batch did not come from a form.
SELECT * FROM form_run WHERE batch = :batch;

-- name: last_form_run_at
-- No row back means that no batch from this file's forms is known to have published there.
SELECT owner, ended_at, params FROM form_run JOIN batch ON batch.id = form_run.batch
 WHERE destination = :destination AND path = :path
 ORDER BY form_run.batch DESC LIMIT 1;

-- name: insert_form_run
INSERT INTO form_run (batch, project, workflow, path, destination, params, warnings)
VALUES (:batch, :project, :workflow, :path, :destination, :params, :warnings);
