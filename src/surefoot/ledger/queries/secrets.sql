-- name: secrets
SELECT project, name, set_by, set_at FROM secret ORDER BY project, name;

-- name: secret
SELECT sealed FROM secret WHERE project = :project AND name = :name;

-- name: secret_without_value
SELECT project, name, set_by, set_at FROM secret WHERE project = :project AND name = :name;

-- name: any_secret
SELECT project, name, set_by, set_at FROM secret ORDER BY project, name LIMIT 1;

-- name: save_secret
INSERT INTO secret (project, name, sealed, set_by, set_at)
VALUES (:project, :name, :sealed, :set_by, :set_at)
    ON CONFLICT (project, name) DO UPDATE
   SET sealed = excluded.sealed, set_by = excluded.set_by, set_at = excluded.set_at;

-- name: delete_secret
DELETE FROM secret WHERE project = :project AND name = :name;

-- name: delete_secrets
DELETE FROM secret WHERE project = :project;
