//! One test for each program in `c/`; see `c/check.h`.

use std::fs;

use candor_tests::harness::{Program, TRANSPORTS, source_path};

const WORLD_SIZES: &str = "1 2 3 5 8";

fn passes_everywhere(file: &str) {
    let source = fs::read_to_string(source_path(file)).unwrap();
    let sizes = source.lines().find_map(|line| line.strip_prefix("// ranks:"));
    let sizes: Vec<u32> = sizes
        .unwrap_or(WORLD_SIZES)
        .split_whitespace()
        .map(|size| size.parse().expect("`// ranks:` takes numbers"))
        .collect();
    assert!(!sizes.is_empty(), "`// ranks:` names no size");

    let program = Program::build(file);
    for ranks in sizes {
        for transport in TRANSPORTS {
            program.run(ranks, &["--mca", "btl", transport], &[]).assert_passed(ranks);
        }
    }
}

include!(concat!(env!("OUT_DIR"), "/c_programs.rs"));
