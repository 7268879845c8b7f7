//! Fuzzes the parser that `PARSER` names, starting from its samples, which it writes into `CORPUS`.
#![no_main]

mod parsers;

use std::sync::LazyLock;

use parsers::{PARSERS, Parser};

static CHOSEN: LazyLock<&Parser> = LazyLock::new(|| {
    let name = std::env::var("PARSER").expect("PARSER must be set");
    PARSERS.iter().find(|parser| parser.name == name).expect("PARSER must name a parser")
});

fn write_samples() {
    let Ok(corpus) = std::env::var("CORPUS") else { return };
    for (at, sample) in (CHOSEN.samples)().iter().enumerate() {
        std::fs::write(format!("{corpus}/sample-{at}"), sample).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| {
    (CHOSEN.accepts)(input);
});
