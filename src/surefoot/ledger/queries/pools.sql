-- name: pools
SELECT * FROM pool ORDER BY name;

-- name: save_pool
INSERT INTO pool (name, tag, spec, revision, launched, failures, failed_up_to, cause, failed_node,
                  seen, deleted_at_batch, forced)
VALUES (:name, :tag, :spec, :revision, :launched, :failures, :failed_up_to, :cause, :failed_node,
        :seen, :deleted_at_batch, :forced)
    ON CONFLICT (name) DO UPDATE
   SET spec = excluded.spec, revision = excluded.revision, launched = excluded.launched,
       failures = excluded.failures, failed_up_to = excluded.failed_up_to, cause = excluded.cause,
       failed_node = excluded.failed_node, seen = excluded.seen,
       deleted_at_batch = excluded.deleted_at_batch, forced = excluded.forced;

-- name: delete_pool
DELETE FROM pool WHERE name = :pool;

-- name: insert_pool_event
INSERT INTO pool_event (pool, id, at, event, message, who)
VALUES (:pool, :id, :at, :event, :message, :who);

-- name: pool_events
SELECT * FROM pool_event WHERE pool = :pool ORDER BY id DESC LIMIT :limit;

-- name: trim_pool_events
DELETE FROM pool_event
 WHERE pool = :pool
   AND id <= (SELECT id FROM pool_event WHERE pool = :pool ORDER BY id DESC LIMIT 1 OFFSET :kept);

-- name: launches
SELECT launch.number, launch.revision, launch.stage, node.*
  FROM launch JOIN node ON node.id = launch.node ORDER BY launch.number;

-- name: save_launch
INSERT INTO launch (node, pool, number, revision, stage)
VALUES (:node, :pool, :number, :revision, :stage)
    ON CONFLICT (node) DO UPDATE SET stage = excluded.stage;

-- name: delete_launch
DELETE FROM launch WHERE node = :node;

-- name: delete_launch_credential
DELETE FROM credential WHERE node = :node;

-- name: delete_launch_token
DELETE FROM token WHERE node = :node;

-- name: save_pool_tag
UPDATE pool SET tag = :tag WHERE name = :name;
