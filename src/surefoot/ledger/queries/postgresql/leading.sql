-- name: rights
SELECT quote_ident(current_user) AS role, quote_ident(current_database()) AS database,
       schema IS NOT NULL AS schema_exists,
       coalesce(has_schema_privilege(schema, 'USAGE') AND has_schema_privilege(schema, 'CREATE'),
                has_database_privilege(current_database(), 'CREATE')) AS may_create
  FROM to_regnamespace('surefoot') AS schema;

-- name: create_own_tables
CREATE TABLE format (version bigint NOT NULL); INSERT INTO format VALUES (0);
CREATE TABLE leader (epoch bigint PRIMARY KEY, holder text, expires_at timestamptz NOT NULL);
INSERT INTO leader VALUES (0, NULL, now());

-- name: lock_schema
SELECT pg_advisory_xact_lock(1400205925);

-- name: has_schema
-- Whether there is a ledger that this role can see.
SELECT CASE WHEN has_schema_privilege(to_regnamespace('surefoot'), 'USAGE')
            THEN to_regclass('surefoot.format') IS NOT NULL ELSE FALSE END;

-- name: format_version
SELECT version FROM format;

-- name: save_format_version
UPDATE format SET version = :version;

-- name: leader
-- After PostgreSQL itself has restarted, the leader gets one lease's time to come back. A leader
-- with no session has died, unless it uses a pooler, where it has none between transactions.
SELECT epoch, holder,
       holder IS NULL OR (
           pg_postmaster_start_time() + make_interval(secs => :seconds) < now()
           AND (expires_at < now() OR right(holder, length(:pooled)) <> :pooled AND NOT EXISTS (
               SELECT FROM pg_stat_activity
                WHERE datname = current_database() AND application_name = 'surefoot ' || epoch))
       ) AS is_free
  FROM leader;

-- name: end_leaders_connections
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
 WHERE datname = current_database() AND application_name = 'surefoot ' || :epoch;

-- name: take_lead
-- Epochs follow the clock, so that they still rise after a restore. No row back means that another
-- standby was quicker.
UPDATE leader
   SET epoch = greatest(epoch + 1, extract(epoch FROM now())::bigint), holder = :holder,
       expires_at = now() + make_interval(secs => :seconds)
 WHERE epoch = :epoch
RETURNING epoch, set_config('application_name', 'surefoot ' || epoch, :is_pooled);

-- name: renew_lead
UPDATE leader SET expires_at = now() + make_interval(secs => :seconds) WHERE epoch = :epoch
RETURNING epoch;

-- name: give_up_lead
UPDATE leader SET holder = NULL WHERE epoch = :epoch;

-- name: hold_lead
-- Opens every transaction. The lock lets the lease be renewed, but keeps the epoch from changing
-- until the transaction is over. No row back means that this server has been deposed.
SELECT epoch FROM leader WHERE epoch = :epoch FOR KEY SHARE;
