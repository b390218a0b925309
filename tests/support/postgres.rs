//! A PostgreSQL server, from `$PG_BIN` or else the newest that is installed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use nix::sys::signal::Signal;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::{Certificate, Process, RUNTIME, folder, free_port, until};

/// Members of `by_password` and `by_certificate` need TLS.
const ACCESS: &str = "hostssl all +by_password 127.0.0.1/32 scram-sha-256
hostssl all +by_certificate 127.0.0.1/32 cert
host all +by_password,+by_certificate 127.0.0.1/32 reject
host all all 127.0.0.1/32 trust
host replication all 127.0.0.1/32 trust";

fn program(name: &str) -> PathBuf {
    let debian = || {
        Path::new("/usr/lib/postgresql")
            .read_dir()
            .ok()?
            .map(|version| version.unwrap().path().join("bin"))
            .max()
    };
    std::env::var_os("PG_BIN")
        .map(PathBuf::from)
        .or_else(debian)
        .unwrap_or_default()
        .join(name)
}

pub struct Postgres {
    pub port: u16,
    pub certificate: Certificate,
    /// That of the role `certified`.
    pub client_certificate: Certificate,
    home: PathBuf,
    process: Mutex<Option<Process>>,
}

impl Postgres {
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Postgres>> = LazyLock::new(Postgres::private);
        SHARED.clone()
    }

    /// For a test that stops it.
    pub fn private() -> Arc<Self> {
        Self::with("")
    }

    /// `settings` are further lines of `postgresql.conf`.
    pub fn with(settings: &str) -> Arc<Self> {
        let home = folder();
        let (certificate, client_certificate) = (
            Certificate::new(&home, "server"),
            Certificate::new(&home, "certified"),
        );
        let server = Self {
            port: free_port(),
            certificate,
            client_certificate,
            home,
            process: Mutex::default(),
        };
        server
            .run(
                "initdb",
                "data",
                &[
                    "--no-sync",
                    "--username=postgres",
                    "--encoding=UTF8",
                    "--locale=C",
                ],
            )
            .succeed();
        std::fs::write(server.home.join("data/pg_hba.conf"), ACCESS).unwrap();
        let settings = format!(
            "{}{settings}port = {}",
            include_str!("postgresql.conf"),
            server.port
        );
        std::fs::write(server.home.join("data/postgresql.conf"), settings).unwrap();
        server.start();
        server
            .connect("postgres")
            .sql("CREATE ROLE by_password; CREATE ROLE by_certificate; CREATE ROLE certified LOGIN IN ROLE by_certificate");
        Arc::new(server)
    }

    fn run(&self, name: &str, data: &str, arguments: &[&str]) -> Process {
        Process::spawn(
            Process::unprivileged(&program(name), &self.home)
                // A subscription looks there for a client certificate.
                .env("HOME", &self.home)
                .args(["-D", data])
                .args(arguments),
            &self.home.join("log"),
        )
    }

    pub fn start(&self) {
        self.process
            .lock()
            .unwrap()
            .insert(self.run("postgres", "data", &[]))
            .await_port(self.port);
        until("PostgreSQL to answer", || {
            RUNTIME
                .block_on(tokio_postgres::connect(&self.url("postgres"), NoTls))
                .is_ok()
        });
    }

    /// Stops with no checkpoint, so that the next start recovers from the log.
    pub fn crash(&self) {
        self.process
            .lock()
            .unwrap()
            .take()
            .into_iter()
            .for_each(quit);
    }

    /// Makes an asynchronous replica, runs `meanwhile` once that has stopped receiving, crashes,
    /// and promotes the replica at this server's address. What `meanwhile` saw committed is then
    /// lost.
    pub fn fail_over(&self, meanwhile: impl FnOnce()) {
        let source = format!("--dbname={}", self.url("postgres"));
        self.run(
            "pg_basebackup",
            "replica",
            &[
                &source,
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-sync",
            ],
        )
        .succeed();
        let replica = self.run("postgres", "replica", &["-p", &free_port().to_string()]);
        until("the replica to follow", || {
            !self
                .connect("postgres")
                .sql("SELECT FROM pg_stat_replication WHERE replay_lsn IS NOT NULL")
                .is_empty()
        });
        quit(replica);
        meanwhile();
        self.crash();
        std::fs::remove_dir_all(self.home.join("data")).unwrap();
        std::fs::rename(self.home.join("replica"), self.home.join("data")).unwrap();
        self.start();
        assert_eq!(self.connect("postgres").sql("SELECT pg_promote()"), ["t"]);
    }

    /// Restarts so near the wraparound of transaction ids that it gives out no more.
    pub fn use_up_transaction_ids(&self) {
        const IDS_A_FILE: u32 = 1 << 20;
        let next = (1 << 31) - IDS_A_FILE;
        // An open transaction keeps a vacuum from making room.
        self.connect("postgres")
            .sql("BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'old'");
        self.shut_down();
        self.run("pg_resetwal", "data", &["-x", &next.to_string()])
            .succeed();
        let statuses = self.home.join("data/pg_xact");
        let last = statuses.join(format!("{:04X}", next / IDS_A_FILE));
        std::fs::write(&last, vec![0; IDS_A_FILE as usize / 4]).unwrap();
        std::os::unix::fs::chown(last, Some(statuses.metadata().unwrap().uid()), None).unwrap();
        self.start();
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    pub fn connect(&self, database: &str) -> Connection {
        self.try_connect(database).expect("the server is up")
    }

    pub fn try_connect(&self, database: &str) -> Option<Connection> {
        let (client, connection) = RUNTIME
            .block_on(tokio_postgres::connect(&self.url(database), NoTls))
            .ok()?;
        RUNTIME.spawn(connection);
        Some(Connection(client))
    }

    /// Stops in good order, which waits for each replication client to confirm all that it was sent.
    pub fn shut_down(&self) {
        let mut server = self.process.lock().unwrap().take().unwrap();
        server.signal(Signal::SIGINT);
        server.wait();
    }
}

fn quit(mut server: Process) {
    server.signal(Signal::SIGQUIT);
    server.wait();
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

pub struct Connection(Client);

impl Connection {
    /// The rows as `psql -At` would print them, with `∅` for NULL.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        match self.try_sql(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error:?} in {sql}"),
        }
    }

    pub fn try_sql(&self, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
        let rows = RUNTIME
            .block_on(self.0.simple_query(sql))?
            .into_iter()
            .filter_map(|message| match message {
                SimpleQueryMessage::Row(row) => Some(
                    (0..row.len())
                        .map(|at| row.get(at).unwrap_or("∅"))
                        .collect::<Vec<_>>()
                        .join("|"),
                ),
                _ => None,
            });
        Ok(rows.collect())
    }
}
