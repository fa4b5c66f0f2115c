//! Messages under settings that choose a protocol which the defaults may never reach.

use candor_tests::harness::Program;

fn passes_with(setting: &str, value: &str) {
    let programs = [
        ("ring.c", 3),
        ("send_modes.c", 2),
        ("message_errors.c", 2),
        ("collective_reduction.c", 3),
    ];
    for (file, ranks) in programs {
        Program::build(file).run(ranks, &["--mca", setting, value], &[]).assert_passed(ranks);
    }
}

#[test]
fn long_messages_arrive_by_a_single_copy() {
    passes_with("single_copy_from", "1");
}

#[test]
fn long_messages_arrive_without_a_single_copy() {
    passes_with("single_copy", "off");
}
