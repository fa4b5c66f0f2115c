//! Messages under settings that choose a protocol which the defaults may never reach.

use candor_tests::harness::Program;

fn passes_with(setting: &str, value: &str) {
    for file in ["ring.c", "send_modes.c", "message_errors.c", "collective_reduction.c"] {
        let program = Program::build(file);
        for ranks in [2, 3] {
            program.run(ranks, &["--mca", setting, value], &[]).assert_passed(ranks);
        }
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
