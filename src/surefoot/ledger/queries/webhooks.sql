-- name: insert_delivery
INSERT INTO delivery (batch, sequence, body) VALUES (:batch, :sequence, :body);

-- name: deliveries
SELECT delivery.*, webhook, project, submitted_at FROM delivery JOIN batch ON batch.id = delivery.batch
 ORDER BY delivery.batch, delivery.sequence;

-- name: count_try
UPDATE delivery SET tries = tries + 1 WHERE batch = :batch AND sequence = :sequence;

-- name: delete_delivery
DELETE FROM delivery WHERE batch = :batch AND sequence = :sequence;
