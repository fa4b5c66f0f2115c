//! Reports show where each rank is, in native code and in Python.

use candor_tests::harness::{
    Outcome, Program, Running, command, prefix, run, site, source_path, tool,
};

const NATIVE: &str = "stuck/stacks.c";
const PYTHON: &str = "stuck/python_ranks.py";
const TWO_HOSTS: [&str; 6] = ["--launcher", "fork", "-H", "a:2,b:2", "--map-by", "node"];

fn python(options: &[&str], scenario: &str) -> Running {
    let mut mpirun = tool("mpirun");
    mpirun.args(["-n", "4"]).args(options).arg("python3").arg(source_path(PYTHON));
    Running::start(mpirun.arg(prefix().join("lib/libmpi_abi.so.1")).arg(scenario))
}

/// Ends the job with SIGINT once it has said this.
fn interrupt_at(mut job: Running, words: &str) -> Outcome {
    job.until(|job| job.stderr().contains(words).then_some(()));
    // SAFETY: it takes no pointer, and the process is this test's child.
    assert_eq!(unsafe { libc::kill(job.child.id() as i32, libc::SIGINT) }, 0);
    job.finish()
}

#[test]
fn a_stall_and_an_interruption_show_the_stacks_of_all_hosts() {
    let (program, site) = (Program::build(NATIVE), |name| site(NATIVE, name));
    let options = [&TWO_HOSTS[..], &["--mca", "stall_report", "2"]].concat();
    let job = Running::start(&mut program.launch(4, &options, &["late"]));
    let outcome = interrupt_at(job, "The job goes on");
    assert_eq!(outcome.status.code(), Some(130), "{outcome}");
    let reports = outcome.stderr.split_once("interrupted, with the ranks at").expect("two reports");
    for stack in [
        format!("load at {}\n    main at {}", site("asleep"), site("loading")),
        format!("rank 1:\n    spin at {}", site("spinning")),
        "ranks 2-3:\n    meet at stacks.c:".into(),
        format!("main at {}", site("meeting")),
    ] {
        assert!(reports.0.contains(&stack) && reports.1.contains(&stack), "{stack}: {outcome}");
    }
}

#[test]
fn a_look_breaks_off_no_system_call() {
    let outcome = Program::build(NATIVE).run(4, &["--mca", "stall_report", "1"], &["epoll"]);
    outcome.assert_passed(4).assert_says(&["epoll_wait in libc"]);
}

#[test]
fn ranks_that_poll_beside_one_that_sleeps_are_reported() {
    let program = Program::build(NATIVE);
    let job = Running::start(&mut program.launch(4, &["--mca", "stall_report", "3"], &["polling"]));
    interrupt_at(job, "The job goes on").assert_says(&[
        "stall: 3 of 4 ranks have been testing or probing",
        "polling with MPI_Iprobe for a message from rank 0 with tag 7",
        &site(NATIVE, "polling"),
        &site(NATIVE, "asleep"),
    ]);
}

#[test]
fn a_crash_shows_its_stack_unless_the_program_handles_it() {
    let (program, site) = (Program::build(NATIVE), |name| site(NATIVE, name));
    let crash = program.run(4, &[], &["crash"]);
    assert_eq!(crash.status.code(), Some(139), "{crash}");
    let stack = format!("store at {}\n  main at {}", site("crash"), site("storing"));
    crash.assert_says(&["at address 0x10", &stack, "was killed by SIGSEGV"]);

    let handled = program.run(4, &[], &["handled"]);
    assert_eq!(handled.status.code(), Some(41), "{handled}");
    assert!(!handled.stderr.contains("innermost"), "{handled}");

    run(command("strip").arg(&program.path)).assert_succeeded();
    program.run(4, &[], &["crash"]).assert_says(&["first:\n  stacks+0x"]);
}

#[test]
fn python_ranks_show_their_lines_and_exceptions() {
    let [raises, unwinds] =
        [python(&[], "raises"), python(&TWO_HOSTS, "unwinds")].map(Running::finish);
    assert_eq!([raises.status.code(), unwinds.status.code()], [Some(86); 2], "{raises}{unwinds}");
    raises.assert_says(&["bad shard", "Rank 2 reached MPI_Finalize", &site(PYTHON, "meeting")]);
    let closing = site(PYTHON, "closing");
    unwinds.assert_says(&[&format!(
        "rank 2: unwinding KeyError: no such layer\n    unwinds at {closing}"
    )]);
}

#[test]
fn a_main_thread_that_stands_still_beside_a_background_loop_is_reported() {
    // Python answers SIGINT by waiting for the loop.
    let options = ["--mca", "stall_report", "2", "--mca", "signal_grace", "1"];
    let healthy = python(&[&options[..], &["--timeout", "8"]].concat(), "all_in_background");
    let outcome = interrupt_at(python(&options, "background_loop"), "The job goes on");
    let stack = format!("rank 2:\n    background_loop at {}", site(PYTHON, "loading"));
    outcome.assert_says(&["stall: a rank's main thread has stood still", &stack]);
    let healthy = healthy.finish();
    assert!(
        healthy.stderr.contains("time is up") && !healthy.stderr.contains("stall:"),
        "{healthy}"
    );
}

#[test]
fn a_main_thread_that_only_wakes_to_wait_again_is_reported_while_another_spins() {
    let options = ["--mca", "stall_report", "2", "--mca", "signal_grace", "1"];
    let outcome = interrupt_at(python(&options, "dozes"), "The job goes on");
    outcome
        .assert_says(&["stall: a rank's main thread has stood still", &site(PYTHON, "retrying")]);
}

#[test]
fn profiles_and_findings_name_pythons_lines() {
    python(&["--profile", "--check"], "sums").finish().assert_succeeded().assert_says(&[
        &format!("  {}, MPI_Allreduce", site(PYTHON, "summing")),
        &format!("from MPI_Comm_dup at {}", site(PYTHON, "leaking")),
    ]);
}

#[test]
fn ranks_that_have_not_called_mpi_init_show_their_stacks() {
    let outcome = interrupt_at(python(&["--mca", "stall_report", "2"], "never_starts"), "Stacks");
    outcome.assert_says(&["for rank 2 to call MPI_Init", &site(PYTHON, "importing")]);
}

#[test]
fn a_debugger_finds_the_ranks_while_they_wait_in_mpi_init() {
    let (program, mut gdb) = (Program::build("ring.c"), command("gdb"));
    let commands = [
        "set language c",
        "break MPIR_Breakpoint",
        "run",
        r#"printf "%d ranks, the last %s on %s\n", *(int *)&MPIR_proctable_size, (*(char ***)&MPIR_proctable)[7], (*(char ***)&MPIR_proctable)[6]"#,
        "continue",
    ];
    gdb.args(["-nx", "-batch", "--readnever"]).args(commands.iter().flat_map(|line| ["-ex", line]));
    gdb.arg("--args").arg(prefix().join("bin/mpirun")).args([
        "-n",
        "3",
        "--launcher",
        "fork",
        "-H",
        "a:2,b:1",
    ]);
    let table = format!("3 ranks, the last {} on b", program.path.display());
    run(gdb.arg(&program.path)).assert_says(&[&table, "exited normally"]);
}
