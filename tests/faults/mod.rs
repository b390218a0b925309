//! Three hosts under live traffic and seeded random faults, and a checker of what they wrote.
//!
//! `SEED`, `FAULTS` and `RATE` in the environment choose another run.

mod capture;
mod connectors;
mod trial;
mod verdict;

use std::collections::BTreeMap;
use std::time::Instant;

use self::connectors::Connector;
use self::trial::{Fault, Trial};
use self::verdict::{Arrivals, Verdict};
use crate::support::{Job, Kafka, Postgres, setting};

#[test]
fn under_random_faults_each_good_record_lands_in_order_in_every_sink_and_each_bad_one_is_a_dead_letter()
 {
    let seed = setting("SEED", 1);
    let started = Instant::now();
    let job = Job::on(Kafka::with_nodes(3), Postgres::private(), "");
    let mut trial = Trial::new(job, &Connector::ALL, seed);
    let faults = trial.deal(setting("FAULTS", Fault::DECK.len() as u64) as usize);
    let sent = trial.run(&faults, setting("RATE", 200));

    let mut tally = BTreeMap::new();
    faults
        .iter()
        .for_each(|fault| *tally.entry(fault).or_insert(0) += 1);
    println!(
        "seed {seed}, {:.0?}, {} records, faults {tally:?}",
        started.elapsed(),
        sent.len()
    );
    let verdicts = Connector::ALL.map(|connector| {
        let arrivals = trial.sinks.arrivals(connector);
        let verdict = Verdict::of(connector, &sent, &arrivals);
        println!(
            "{connector:?}: {} written, {} letters, {verdict:?}",
            arrivals.written.len(),
            arrivals.letters.len()
        );
        assert!(
            !arrivals.letters.is_empty(),
            "{connector:?} met no bad record"
        );
        (connector, verdict.beyond_the_promise_of(connector))
    });
    assert_eq!(
        verdicts,
        Connector::ALL.map(|connector| (connector, Verdict::default()))
    );
}

#[test]
fn the_checker_finds_the_duplicates_of_at_least_once_and_no_loss() {
    use Fault::{CutConnections, Kill, LostCommitReply};
    let connector = Connector::AtLeastOnce;
    let mut trial = Trial::new(Job::new(""), &[connector], 1);
    let sent = trial.run(
        &[
            LostCommitReply,
            Kill,
            LostCommitReply,
            CutConnections,
            LostCommitReply,
        ],
        1000,
    );
    let Arrivals {
        mut written,
        letters,
    } = trial.sinks.arrivals(connector);
    let verdict = Verdict::of(
        connector,
        &sent,
        &Arrivals {
            written: written.clone(),
            letters,
        },
    );
    assert!(verdict.doubled > 0, "{verdict:?}");
    assert_eq!(verdict.beyond_the_promise_of(connector), Verdict::default());

    written.retain(|&n| n != 2 && n != 4);
    written.extend([4, 0]);
    let damaged = Verdict::of(
        connector,
        &sent,
        &Arrivals {
            written,
            letters: vec![3, 3],
        },
    );
    let Verdict {
        lost: 1,
        out_of_order: 1..,
        bad_written: 1,
        letters_missing: 1..,
        ..
    } = damaged
    else {
        panic!("{damaged:?}");
    };
    assert_eq!(
        (damaged.letters_undeserved, damaged.letters_doubled),
        (1, 1)
    );
}
