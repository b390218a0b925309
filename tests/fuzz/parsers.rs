//! The fuzz target. The variable `PARSER` chooses what it calls, so that one build serves all.

#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("avro") => headrace_formats::fuzzing::avro,
    Ok("changes") => headrace_postgres::fuzzing::changes,
    Ok("json") => headrace_formats::fuzzing::json,
    Ok("numbers") => headrace_postgres::fuzzing::numbers,
    Ok("paths") => headrace_postgres::fuzzing::paths,
    Ok("times") => headrace_postgres::fuzzing::times,
    _ => panic!("set PARSER to avro, changes, json, numbers, paths or times"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
