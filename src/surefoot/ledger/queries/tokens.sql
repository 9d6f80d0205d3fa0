-- name: insert_token
INSERT INTO token (id, digest, role, owner, pool, node, created_at, expires_at, sign_in)
VALUES (:id, :digest, :role, :owner, :pool, :node, :created_at, :expires_at, :sign_in);

-- name: token
SELECT * FROM token WHERE id = :id;

-- name: tokens
SELECT * FROM token WHERE node IS NULL ORDER BY created_at, id;

-- name: revoke_token
UPDATE token SET revoked_at = :now, revoked_because = :because
 WHERE id = :id AND revoked_at IS NULL;

-- name: valid_tokens_of_user
SELECT * FROM token
 WHERE owner = :owner AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > :now)
 ORDER BY created_at, id;

-- name: credential
SELECT credential.*, revoked_at, token.node AS launch
  FROM credential JOIN token ON token.id = credential.token
 WHERE credential.node = :node;

-- name: credentials_of_live_nodes
SELECT credential.node, credential.token FROM node JOIN credential ON credential.node = node.id
 WHERE node.ended_at IS NULL ORDER BY credential.node;

-- name: save_credential
INSERT INTO credential (node, digest, key_digest, token, pool)
VALUES (:node, :digest, :key_digest, :token, :pool)
    ON CONFLICT (node) DO UPDATE SET digest = excluded.digest, token = excluded.token;

-- name: insert_session
INSERT INTO browser_session (digest, token, is_link, expires_at)
VALUES (:digest, :token, :is_link, :expires_at);

-- name: session
SELECT * FROM browser_session WHERE digest = :digest AND expires_at > :now;

-- name: owners_session
SELECT 1 FROM browser_session WHERE token IS NULL AND expires_at > :now LIMIT 1;

-- name: delete_sessions
DELETE FROM browser_session WHERE digest = :digest OR expires_at <= :now;

-- name: has_token
SELECT 1 FROM token
 WHERE coalesce(owner, :nobody) = :owner AND role = :role AND revoked_at IS NULL
   AND (expires_at IS NULL OR expires_at > :now) LIMIT 1;
