//! The server's version and settings, and what the user may do there.

use headrace_core::Fault;
use serde::Deserialize;

use crate::source::Lsn;
use crate::source::session::Session;

/// SQL for how far the WAL can be decoded.
pub(in crate::source) const END_OF_WAL: &str = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";

#[derive(Clone, Deserialize)]
pub(in crate::source) struct Server {
    /// The major version.
    pub version: u32,
    pub database: String,
    /// These two are quoted.
    pub quoted_database: String,
    pub user: String,
    pub is_replica: bool,
    pub end: Lsn,
    pub wal_level: String,
    pub free_slots: i32,
    pub free_senders: i32,
    pub may_replicate: bool,
    pub may_create: bool,
    /// Whether commits could wait for a connection such as ours.
    pub matches_standby_names: bool,
    pub has_wal_limit: bool,
}

impl Server {
    pub async fn load(session: &mut Session) -> Result<Self, Fault> {
        let query = format!(
            r#"SELECT current_setting('server_version_num')::int / 10000 AS version,
                current_database() AS database, quote_ident(current_database()) AS quoted_database,
                quote_ident(current_user) AS user, pg_is_in_recovery() AS is_replica, {END_OF_WAL} AS end,
                current_setting('wal_level') AS wal_level,
                current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots) AS free_slots,
                current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication) AS free_senders,
                EXISTS (SELECT FROM pg_roles WHERE rolname = session_user AND (rolsuper OR rolreplication)
                    OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')) AS may_replicate,
                has_database_privilege(current_database(), 'CREATE') AS may_create,
                regexp_split_to_array(lower(current_setting('synchronous_standby_names')), '[\s,()"]+')
                    && ARRAY['*', lower(current_setting('application_name'))] AS matches_standby_names,
                coalesce(current_setting('max_slot_wal_keep_size', true), '-1') <> '-1' AS has_wal_limit"#
        );
        let server: Self = session.select_one(&query).await?;
        if server.version < 13 {
            let why = format!(
                "connects to PostgreSQL {}, and the source needs 13 or later",
                server.version
            );
            return Err(Fault::setting("source.postgres.url", why));
        }
        Ok(server)
    }
}
