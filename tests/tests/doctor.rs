//! `mpirun --doctor`, as far as it goes without RDMA. `tests/rdma` has the rest.

use candor_tests::harness::{Outcome, run, tool};

fn doctor(options: &[&str]) -> Outcome {
    run(tool("mpirun").args(["--doctor", "--mca", "btl", "^verbs"]).args(options))
}

#[test]
fn one_host_tries_shared_memory_and_tcp() {
    doctor(&["-H", "localhost"]).assert_says(&[
        "lo: 127.0.0.1",
        "memlock",
        "sm     localhost - localhost: latency",
        "tcp    localhost - localhost: latency",
    ]);
}

#[test]
fn a_transport_that_fails_is_a_fault_with_its_remedy() {
    let options = ["--launcher", "fork", "-H", "a,b", "--mca", "btl_tcp_if_include", "absent0"];
    doctor(&options).assert_failed().assert_says(&[
        "tcp    a - b: no result",
        "btl_tcp_if_include=\"absent0\"",
        "change them to allow",
    ]);
}

#[test]
fn a_program_is_refused() {
    doctor(&["true"]).assert_failed().assert_says(&["--doctor starts ranks of its own"]);
}
