-- name: insert_notification
INSERT INTO notification (id, batch, event, destination, title, body, tone)
VALUES (:id, :batch, :event, :destination, :title, :body, :tone);

-- name: unsent_notifications
SELECT * FROM notification WHERE id > :after AND NOT is_given_up ORDER BY id;

-- name: failed_notifications
SELECT * FROM notification WHERE batch = :batch AND failure IS NOT NULL ORDER BY id DESC LIMIT :limit;

-- name: count_notification_try
UPDATE notification SET tries = tries + 1 WHERE id = :id;

-- name: save_notification_failure
UPDATE notification SET failure = :failure, is_given_up = :is_given_up WHERE id = :id;

-- name: delete_notification
DELETE FROM notification WHERE id = :id;

-- name: save_batch_notifications
UPDATE batch SET notify = :notify, notified = :notified WHERE id = :id;
