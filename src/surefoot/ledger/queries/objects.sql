-- name: insert_reference
INSERT INTO reference (digest, project, kind, holder) VALUES (:digest, :project, :kind, :holder)
    ON CONFLICT (digest, project, kind, holder) DO NOTHING;

-- name: references_of
SELECT digest, project FROM reference WHERE kind = :kind AND holder = :holder;

-- name: delete_references
DELETE FROM reference WHERE kind = :kind AND holder = :holder;

-- name: delete_upload_reference
DELETE FROM reference WHERE digest = :digest AND project = :project AND kind = 'upload';

-- name: readable
SELECT 1 FROM reference
 WHERE digest = :digest AND project >= :first AND project <= :last
   AND NOT EXISTS (SELECT 1 FROM tombstone WHERE digest = :digest) LIMIT 1;

-- name: tombstones
SELECT * FROM tombstone WHERE digest IN (:values);

-- name: delete_tombstone
DELETE FROM tombstone WHERE digest = :digest;

-- name: tombstones_of_result
SELECT tombstone.* FROM reference JOIN tombstone ON tombstone.digest = reference.digest
 WHERE kind = 'result' AND holder = :id;

-- name: save_tombstone
INSERT INTO tombstone (digest, intermediate, deleted) VALUES (:digest, :intermediate, :deleted)
    ON CONFLICT (digest) DO UPDATE SET intermediate = excluded.intermediate, deleted = excluded.deleted;

-- name: mark_tombstones_deleted
UPDATE tombstone SET deleted = :deleted WHERE deleted IS NULL;
