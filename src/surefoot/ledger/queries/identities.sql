-- name: identity_named
SELECT * FROM user_identity WHERE name = :name;

-- name: identity_of_subject
SELECT * FROM user_identity WHERE issuer = :issuer AND subject = :subject;

-- name: signed_in_identities
SELECT * FROM user_identity WHERE role IS NOT NULL ORDER BY confirmed_at, name;

-- name: bind_identity
INSERT INTO user_identity (name, issuer, subject) VALUES (:name, :issuer, :subject)
    ON CONFLICT (name) DO UPDATE SET issuer = excluded.issuer, subject = excluded.subject;

-- name: delete_identity
DELETE FROM user_identity WHERE name = :name;

-- name: confirm_identity
UPDATE user_identity SET role = :role, confirmed_at = :now WHERE name = :name;

-- name: save_refresh_token
UPDATE user_identity SET refresh_token = :refresh_token WHERE name = :name;

-- name: sign_identity_out
UPDATE user_identity SET role = NULL, confirmed_at = NULL, refresh_token = NULL WHERE name = :name;

-- name: set_role_of_sign_ins
UPDATE token SET role = :role
 WHERE owner = :name AND sign_in IS NOT NULL AND revoked_at IS NULL AND role <> :role;

-- name: group_memberships
SELECT * FROM group_member WHERE name = :name ORDER BY project;

-- name: insert_group_member
INSERT INTO group_member (name, project, role) VALUES (:name, :project, :role);

-- name: delete_group_memberships
DELETE FROM group_member WHERE name = :name;

-- name: user_name_is_in_use
SELECT 1 FROM token WHERE owner = :name
 UNION ALL SELECT 1 FROM unix_account WHERE user_name = :name
 UNION ALL SELECT 1 FROM member WHERE name = :name
 UNION ALL SELECT 1 FROM project WHERE name = :personal_project
 UNION ALL SELECT 1 FROM secret WHERE project = :personal_project
 UNION ALL SELECT 1 FROM schedule WHERE owner = :name
 UNION ALL SELECT 1 FROM batch WHERE owner = :name
 LIMIT 1;
