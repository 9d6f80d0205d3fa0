-- name: workflows
SELECT * FROM workflow ORDER BY project, name;

-- name: workflow
SELECT * FROM workflow WHERE name = :name;

-- name: save_workflow
INSERT INTO workflow (name, project, registration, registered_by, registered_at)
VALUES (:name, :project, :registration, :registered_by, :registered_at)
    ON CONFLICT (name) DO UPDATE
   SET project = excluded.project, registration = excluded.registration,
       registered_by = excluded.registered_by, registered_at = excluded.registered_at;

-- name: delete_workflow
DELETE FROM workflow WHERE name = :name;

-- name: delete_workflows
DELETE FROM workflow WHERE project = :project;
