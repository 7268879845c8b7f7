//! The fuzzer's own checks, on its samples.

#[path = "../../fuzz/parsers.rs"]
mod fuzzed;

use fuzzed::PARSERS;

#[test]
fn every_parser_accepts_its_samples_and_is_in_the_script() {
    let script = std::fs::read_to_string(crate::support::repository("scripts/fuzz")).unwrap();
    for parser in PARSERS {
        assert!(script.contains(&format!(" {}", parser.name)));
        for sample in (parser.samples)() {
            assert!((parser.accepts)(sample.as_bytes()), "{}: {sample}", parser.name);
        }
    }
}
