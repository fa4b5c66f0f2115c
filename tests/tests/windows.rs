//! One-sided jobs that need more than `c_programs` gives them.

use candor_tests::harness::{Program, TRANSPORTS, command, run, tool};

#[test]
fn stuck_epochs_are_reported_and_slow_ones_are_not() {
    let program = Program::build("failing/window_waits.c");
    for transport in TRANSPORTS {
        let waiting = |way| program.run(2, &["--mca", "btl", transport], &[way]);
        let lock = "the lock on rank 1 of the window \"board\"";
        waiting("crossed-locks").assert_failed().assert_says(&["deadlock", "MPI_Win_lock", lock]);
        waiting("start-before-post").assert_failed().assert_says(&["deadlock", "MPI_Win_start"]);
        waiting("slow-holder").assert_passed(2);
    }
}

/// Ranks then reach some targets of one window through memory, and others through messages.
#[test]
fn windows_span_hosts() {
    let options = "--mca launcher fork -H a:2,b:2 --mca btl_tcp_if_include lo";
    for file in ["window_atomics.c", "window_transfer.c"] {
        Program::build(file).run(4, &Vec::from_iter(options.split(' ')), &[]).assert_passed(4);
    }
}

#[test]
fn ranks_share_windows_from_separate_network_or_process_namespaces() {
    let program = Program::build("window_objects.c");
    for apart in [&["--net"][..], &["--pid", "--fork", "--mount-proc"]] {
        let trial = run(command("unshare").args(apart).arg("true"));
        if !trial.status.success() {
            return eprintln!("skipped: cannot make namespaces: {}", trial.stderr);
        }
        run(tool("mpirun").args(["-n", "3", "unshare"]).args(apart).arg(&program.path))
            .assert_passed(3);
    }
}
