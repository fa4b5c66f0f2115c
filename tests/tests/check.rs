//! `mpirun --check` finds mistakes that give wrong numbers, and names both lines.

use candor_tests::harness::{Program, Running, command, run, site, skip, tool};

const SOURCE: &str = "stuck/wrong_numbers.c";
const ONE_HOST: [&str; 1] = ["--check"];
const TWO_HOSTS: [&str; 7] = ["--check", "--launcher", "fork", "-H", "a:2,b:1", "--map-by", "node"];

/// Each scenario with the words and the sites that its error must have.
#[track_caller]
fn assert_found(options: &[&str], mistakes: &[(&str, &[&str], &[&str])]) {
    let program = Program::build(SOURCE);
    for &(name, words, sites) in mistakes {
        let outcome = program.run(3, options, &[name]);
        outcome.assert_failed().assert_says(words);
        sites.iter().for_each(|name| _ = outcome.assert_says(&[&site(SOURCE, name)]));
    }
}

#[test]
fn mistakes_between_ranks_are_found_on_any_host() {
    for options in [&ONE_HOST[..], &TWO_HOSTS] {
        assert_found(
            options,
            &[
                ("types", &["rank 0 sent 4 x MPI_INT", "8 x MPI_FLOAT"], &["ints", "floats"]),
                ("broadcast", &["rank 1 has 4 x MPI_FLOAT", "4 x MPI_INT"], &["broadcast"]),
                ("gathered", &["rank 2 has 1 x MPI_FLOAT in MPI_Gatherv"], &["gathered"]),
                ("traded", &["rank 1 has 1 x MPI_FLOAT in MPI_Alltoallv"], &["traded"]),
                ("leaves_early", &["deadlock"], &["awaiting", "leaving"]),
                ("race", &["on rank 1", "on rank 2", "bytes 4 to 7 of rank 0"], &["put", "get"]),
                ("race_in_exposure", &["MPI_Win_wait: conflicting accesses"], &["put"]),
                ("no_put", &["MPI_MODE_NOPUT, but rank 1"], &["opening", "put"]),
            ],
        );
    }
}

#[test]
fn mistakes_within_a_rank_are_found() {
    assert_found(
        &ONE_HOST,
        &[
            ("changed", &["changed in flight"], &["changed"]),
            ("put_changed", &["changed in flight"], &["put"]),
            ("overlap", &["sends from 4 bytes"], &["pending", "reading"]),
            ("folded", &["entries overlap"], &[]),
            ("ready", &["before this receive was posted"], &["ready"]),
            ("no_precede", &["MPI_MODE_NOPRECEDE, but completes"], &["put"]),
            ("past_static", &["run 4 past the end of the variable `in`"], &[]),
            ("past_local", &["run 24 past the end of the variable `few`"], &[]),
            ("past_allocation", &["past the end of its allocation"], &[]),
            ("past_blocks", &["run 4 past the end of the variable `in`"], &[]),
            ("past_window", &["run 256 past the end of the variable `in`"], &[]),
            ("interleaved", &["the send and receive buffers overlap"], &[]),
            ("crowded", &["the blocks overlap"], &[]),
            ("halo_changed", &["changed in flight"], &["halo"]),
            ("two_forms", &["MPI_Barrier", "never matches a nonblocking one"], &[]),
            ("funneled", &["another thread than the one that started MPI"], &[]),
            ("unlocked", &["Two threads of rank 0 are inside MPI at once"], &[]),
        ],
    );
}

#[test]
fn leaks_and_ignored_errors_are_told_and_end_nothing() {
    let program = Program::build(SOURCE);
    program.run(3, &TWO_HOSTS, &["leaks"]).assert_passed(3).assert_says(&[
        &format!(
            "5 datatypes from MPI_Type_vector at {}, on each of ranks 0-2",
            site(SOURCE, "column")
        ),
        &format!("2 requests from MPI_Ibsend at {}", site(SOURCE, "overwritten")),
    ]);
    let ignored = program.run(3, &ONE_HOST, &["ignored"]);
    assert_eq!(ignored.assert_passed(3).stderr.matches("datatypes differ").count(), 1, "{ignored}");
}

#[test]
fn what_only_looks_wrong_is_left_alone() {
    let program = Program::build(SOURCE);
    for options in [&ONE_HOST[..], &TWO_HOSTS] {
        assert_eq!(program.run(3, options, &["correct"]).assert_passed(3).stderr, "");
    }
    Program::build_with("stuck/temporary.c", &["-O2"]).run(2, &ONE_HOST, &[]).assert_passed(2);
}

#[test]
fn threads_that_must_not_be_in_mpi_together_are_named_in_any_job() {
    let program = Program::build(SOURCE);
    for (name, words) in [
        ("unlocked", "Two threads of rank 0 are inside MPI at once, in MPI_Recv and MPI_Recv"),
        ("threads_in_collectives", "Two threads of rank 0 are in collectives on MPI_COMM_WORLD"),
    ] {
        let mut job = Running::start(&mut program.launch(3, &[], &[name]));
        job.until(|job| job.stderr().contains(words).then_some(()));
    }
}

#[test]
fn memcheck_takes_received_data_for_initialised() {
    if command("valgrind").arg("--version").output().is_err() {
        return skip("valgrind is not installed");
    }
    // The sender runs at full speed, and so takes up the offers to write part of each message.
    let script = r#"[ $PMI_RANK = 0 ] && exec "$0"; exec valgrind -q --error-exitcode=9 "$0""#;
    let (program, mut mpirun) = (Program::build("stuck/initialised.c"), tool("mpirun"));
    mpirun.args(["-n", "2", "--mca", "single_copy_from", "1M", "--mca", "redirect", "off"]);
    run(mpirun.args(["sh", "-c", script]).arg(&program.path)).assert_passed(2);
}
