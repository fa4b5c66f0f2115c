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

#[test]
fn a_receiver_needs_no_call_by_a_neighbour_that_sends() {
    let program = Program::build("progress/busy_sender.c");
    for size in ["1", "1G"] {
        program.run(2, &["--mca", "single_copy_from", size], &[]).assert_passed(2);
    }
    program.run(2, &[], &[]).assert_passed(2);
}

#[test]
fn data_that_follows_its_rts_is_taken_only_by_a_posted_receive() {
    let options = ["--mca", "single_copy_from", "1G", "--mca", "trace", "pml"];
    let outcome = Program::build("progress/speculation.c").run(2, &options, &[]);
    outcome.assert_passed(2).assert_says(&["speculates on 80000 bytes", "start: 0, end: 80000"]);
}

#[test]
fn the_trace_shows_the_layers_that_are_named_and_no_others() {
    let program = Program::build("ring.c");
    let outcome = program.run(3, &["--mca", "trace", "core,job"], &[]);
    outcome.assert_passed(3).assert_says(&[
        "rank 2 job: joined a job of 3",
        "rank 0 job: has the addresses of 3 of 3 ranks",
        "rank 1 core: finalizing with 3 ranks",
    ]);
    let is_named = |line: &str| line.contains(" core: ") || line.contains(" job: ");
    assert!(outcome.stderr.lines().all(is_named), "{outcome}");
    assert!(program.run(3, &[], &[]).assert_passed(3).stderr.is_empty());
}
