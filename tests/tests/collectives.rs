//! Collectives in jobs that need options of their own, or that must fail.

use candor_base::topology::CpuSet;
use candor_tests::harness::Program;

#[test]
fn collectives_go_by_levels_however_ranks_lie_on_hosts() {
    for file in ["collective_movement.c", "collective_reduction.c"] {
        let program = Program::build(file);
        for mapping in ["slot", "node"] {
            let options = ["--mca", "launcher", "fork", "-H", "a:3,b:2", "-map-by", mapping];
            program.run(5, &options, &[]).assert_passed(5);
        }
    }
}

#[test]
fn long_blocks_pass_through_the_arena_of_a_crowded_host() {
    let cpu = CpuSet::allowed().unwrap().iter().next().unwrap().to_string();
    let options = ["--verbose", "--cpu-set", &cpu];
    let outcome = Program::build("collectives/long_blocks.c").run(4, &options, &[]);
    outcome.assert_passed(4).assert_says(&["on 4 ranks uses rounds"]);
}

#[test]
fn overlapping_buffers_work_unless_the_job_is_checked() {
    let program = Program::build("collectives/overlap.c");
    program.run(3, &[], &[]).assert_passed(3);
    program.run(3, &["--check"], &["refused"]).assert_passed(3);
}

#[test]
fn a_wrong_root_is_an_error_and_no_deadlock() {
    let outcome = Program::build("collectives/wrong_root.c").run(4, &[], &[]);
    outcome.assert_failed().assert_says(&["disagree on the root", "with root 3", "with root 1"]);
}

#[test]
fn the_forms_of_a_collective_do_not_match_and_check_demands_one_order_of_them() {
    let mixed = Program::build("collectives/mixed_forms.c").run(2, &[], &[]);
    let facts = ["deadlock", "rank 0 -> 1 -> 0", "never matches a nonblocking one"];
    mixed.assert_failed().assert_says(&facts);
    let checked = Program::build("collective_order.c").run(2, &["--check"], &[]);
    checked.assert_failed().assert_says(&["disagree on which collective comes next"]);
}

#[test]
fn spare_room_and_skipped_calls_are_errors_in_a_job_that_is_checked() {
    Program::build("collective_leniency.c").run(3, &["--check"], &["refused"]).assert_passed(3);
}

#[test]
fn a_setting_picks_algorithms_and_verbose_names_them() {
    let program = Program::build("collective_reduction.c");
    let run = |value| program.run(4, &["--verbose", "--mca", "coll_algorithms", value], &[]);
    let chosen = run("Allreduce = scatter_allgather:1M, scan=doubling");
    chosen.assert_passed(4);
    chosen.assert_says(&["on 4 ranks uses scatter_allgather", "on 4 ranks uses doubling"]);
    assert!(!chosen.stderr.contains("uses chain"), "{chosen}");
    run("scan=ring").assert_failed().assert_says(&["`scan=ring`", "it has chain, doubling"]);
    run("tree").assert_failed().assert_says(&["coll_algorithms", "write it as bcast=tree"]);
}
