//! Three hosts under live traffic and seeded random faults, and a checker of what they wrote.
//!
//! `SEED`, `FAULTS` and `RECORDS` in the environment choose another run.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rdkafka::Message;
use serde_json::json;

use crate::support::{Host, Job, Kafka, Postgres, Relay, Traffic, Weather, quick_failover, setting, until};

const HOSTS: usize = 3;
const PARTITIONS: u64 = 6;
/// One record in this many is not JSON, and another breaks a constraint.
const BAD_EVERY: u64 = 997;
const FREEZE: Duration = Duration::from_secs(9);
const SECONDS_A_FAULT: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Freeze,
    Leave,
    Join,
    DatabaseCrash,
    BrokerCrash,
    CutConnections,
    LostCommitReply,
}

use Fault::*;

const DECK: [Fault; 10] =
    [Kill, Kill, Freeze, Leave, Join, DatabaseCrash, BrokerCrash, CutConnections, CutConnections, LostCommitReply];

#[derive(Debug, Default, PartialEq, Eq)]
struct Verdict {
    lost: u64,
    doubled: u64,
    out_of_order: u64,
    bad_rows: u64,
    letters_missing: u64,
    letters_undeserved: u64,
}

fn is_bad(n: u64) -> bool {
    n % BAD_EVERY < 2
}

/// The key is the record's number, so that a dead letter can be told whatever its value.
fn record(n: u64) -> crate::support::Message {
    let value =
        if n.is_multiple_of(BAD_EVERY) { "{broken".into() } else { json!({"n": n, "is_fine": !is_bad(n)}).to_string() };
    crate::support::Message::keyed(n, value)
}

/// The connector `keyless` has its dead letters in a topic, and `keyed` in a table.
struct Trial {
    job: Job,
    relay: Relay,
    hosts: Vec<Host>,
    frozen: Vec<(Instant, Host)>,
    dice: fastrand::Rng,
}

impl Trial {
    fn new(job: Job, delivery: &str, seed: u64) -> Self {
        let columns = "p int, arrival bigserial, is_fine boolean CHECK (is_fine)";
        job.sql(&format!(
            "CREATE TABLE keyless (n bigint, {columns}); CREATE TABLE keyed (n bigint UNIQUE, {columns})"
        ));
        let (relay, job) = (Relay::to(job.postgres.port), job.with_partitions(PARTITIONS as i32));
        let sink = |table: &str| json!({"sink": {"postgres": {"url": relay.url(&job.name), "table": table, "delivery": delivery, "columns": {"p": "$partition"}}}});
        job.define([quick_failover(), sink("keyless")]);
        job.define_as(
            &format!("{}-keyed", job.name),
            [quick_failover(), sink("keyed"), json!({"errors": {"dead_letter": {"table": "dead"}}})],
        );
        Self {
            hosts: (0..HOSTS).map(|_| job.start()).collect(),
            job,
            relay,
            frozen: Vec::new(),
            dice: fastrand::Rng::with_seed(seed),
        }
    }

    fn any_host(&mut self) -> Host {
        let host = self.hosts.swap_remove(self.dice.usize(..self.hosts.len()));
        if self.hosts.len() < HOSTS - 1 {
            self.hosts.push(self.job.start());
        }
        host
    }

    fn strike(&mut self, fault: Fault) {
        match fault {
            Kill => drop(self.any_host()),
            Freeze => {
                let host = self.any_host();
                host.process.signal(Signal::SIGSTOP);
                self.frozen.push((Instant::now() + FREEZE, host));
            }
            Leave => _ = self.any_host().stop().expect(0, &[]),
            Join => {
                self.hosts.push(self.job.start());
                if self.hosts.len() > HOSTS + 1 {
                    self.strike(Leave);
                }
            }
            DatabaseCrash => {
                self.job.postgres.crash();
                self.job.postgres.start();
            }
            BrokerCrash => {
                self.job.kafka.crash();
                self.job.kafka.start();
            }
            CutConnections => self.relay.bring(Weather::Cut),
            LostCommitReply => *self.relay.lost_replies.lock().unwrap() += 2,
        }
    }

    fn wake_the_frozen(&mut self) {
        for (_, host) in self.frozen.extract_if(.., |(wakes, _)| *wakes < Instant::now()) {
            host.process.signal(Signal::SIGCONT);
            self.hosts.push(host);
        }
    }

    /// Most faults wait until rows flow again, so that they meet work in flight. The others pile up.
    fn pause(&mut self) {
        let progress = |job: &Job| job.sql("SELECT last_value FROM keyless_arrival_seq");
        let (before, waits) = (progress(&self.job), self.dice.u8(..4) > 0);
        until("rows to flow again", || {
            self.wake_the_frozen();
            !waits || progress(&self.job) != before
        });
        sleep(Duration::from_millis(self.dice.u64(..1500)));
    }

    /// Returns how many records were sent, once all are settled.
    fn run(&mut self, faults: &[Fault], records: u64) -> u64 {
        let traffic = Traffic::start(&self.job, records / (faults.len() as u64 * SECONDS_A_FAULT), record);
        self.pause();
        for &fault in faults {
            self.strike(fault);
            self.pause();
        }
        let sent = traffic.end_after(records);
        until("both connectors to settle everything", || {
            self.wake_the_frozen();
            let settled = |group: String| self.job.kafka.committed(&group, &self.job.name) == sent as i64;
            self.frozen.is_empty() && settled(self.job.group()) && settled(format!("{}-keyed", self.job.group()))
        });
        self.hosts.drain(..).for_each(|host| _ = host.stop().expect(0, &[]));
        sent
    }

    fn judge(&self, table: &str, sent: u64, letters: &[u64]) -> Verdict {
        let job = &self.job;
        let distinct =
            job.count(&format!("(SELECT DISTINCT n FROM {table} WHERE n % {BAD_EVERY} >= 2 AND n < {sent}) good"));
        let bad_rows = job.count(&format!("{table} WHERE (n % {BAD_EVERY} >= 2 AND n < {sent}) IS NOT TRUE"));
        let bad = || (0..sent).filter(|&n| is_bad(n));
        Verdict {
            lost: sent - bad().count() as u64 - distinct,
            doubled: job.count(table) - bad_rows - distinct,
            out_of_order: job.count(&format!(
                "(SELECT n < lag(n) OVER (PARTITION BY p ORDER BY arrival) AS back FROM {table}) steps WHERE back"
            )),
            bad_rows,
            letters_missing: bad().filter(|n| letters.binary_search(n).is_err()).count() as u64,
            letters_undeserved: letters.iter().filter(|&&n| !is_bad(n)).count() as u64,
        }
    }

    fn letters_in_topic(&self) -> Vec<u64> {
        let mut numbers: Vec<_> = self
            .job
            .dead_letters()
            .iter()
            .map(|letter| letter.key_view::<str>().unwrap().unwrap().parse().unwrap())
            .collect();
        numbers.sort();
        numbers
    }
}

#[test]
fn under_random_faults_each_good_record_lands_once_and_in_order_and_each_bad_one_is_a_dead_letter() {
    let (seed, started) = (setting("SEED", 1), Instant::now());
    let mut trial = Trial::new(Job::on(Kafka::private(), Postgres::private(), ""), "exactly_once", seed);
    let decks = std::iter::repeat_with(|| {
        let mut deck = DECK;
        trial.dice.shuffle(&mut deck);
        deck
    });
    let faults: Vec<_> = decks.flatten().take(setting("FAULTS", DECK.len() as u64) as usize).collect();
    let sent = trial.run(&faults, setting("RECORDS", 80_000));

    let in_topic = trial.letters_in_topic();
    let in_table: Vec<u64> = trial
        .job
        .sql("SELECT convert_from(key, 'UTF8')::bigint FROM dead ORDER BY 1")
        .iter()
        .map(|n| n.parse().unwrap())
        .collect();
    let verdicts = [trial.judge("keyless", sent, &in_topic), trial.judge("keyed", sent, &in_table)];
    let mut tally = BTreeMap::new();
    faults.iter().for_each(|fault| *tally.entry(fault).or_insert(0) += 1);
    println!("seed {seed}, {:.0?}, {sent} records, faults {tally:?}", started.elapsed());
    println!("{} letters in the topic, {} in the table, {verdicts:?}", in_topic.len(), in_table.len());
    assert_eq!(verdicts, [Verdict::default(), Verdict::default()]);
    assert!(in_table.is_sorted_by(|a, b| a < b), "a dead letter is in the table twice");
}

#[test]
fn the_checker_finds_the_duplicates_of_at_least_once_and_no_loss() {
    let mut trial = Trial::new(Job::new(""), "at_least_once", 1);
    let sent = trial.run(&[LostCommitReply, Kill, LostCommitReply, CutConnections, LostCommitReply], 20_000);
    let letters = trial.letters_in_topic();
    let verdict = trial.judge("keyless", sent, &letters);
    assert!(verdict.doubled > 0, "{verdict:?}");
    assert_eq!((verdict.lost, verdict.letters_missing, verdict.letters_undeserved), (0, 0, 0));

    trial.job.sql("DELETE FROM keyless WHERE n = 2");
    let damaged = trial.judge("keyless", sent, &[3]);
    assert!(damaged.lost == 1 && damaged.letters_missing > 0 && damaged.letters_undeserved == 1, "{damaged:?}");
}
