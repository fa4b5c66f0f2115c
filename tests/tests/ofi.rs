//! The libfabric transport, over the system's library and against the double in `tests/ofi`.

use std::path::Path;
use std::process::Command;

use candor_tests::harness::{Outcome, Program, command, run, skip, tool};

const TWO_HOSTS: &str = "--launcher fork -H a,b --mca btl_tcp_if_include lo";
const ONLY_OFI: &str = "--mca btl ofi,self";
const SLINGSHOT_KEYS: [(&str, &str); 3] = [
    ("SLINGSHOT_DEVICES", "cxi0,cxi1"),
    ("SLINGSHOT_SVC_IDS", "5,6"),
    ("SLINGSHOT_VNIS", "234,235"),
];

fn has_libfabric() -> bool {
    let is_installed = Path::new("/usr/include/rdma/fabric.h").exists();
    if !is_installed {
        skip("there is no libfabric-dev");
    }
    is_installed
}

fn launch(program: &Program, ranks: u32, options: &str, arguments: &[&str]) -> Command {
    program.launch(ranks, &Vec::from_iter(options.split_whitespace()), arguments)
}

#[track_caller]
fn assert_warnings(outcome: &Outcome, count: usize) {
    assert_eq!(outcome.stderr.matches("warning").count(), count, "{outcome}");
}

/// A program with the double beside it.
struct OnDouble(Program);

impl OnDouble {
    fn build(source: &str) -> Option<Self> {
        let program = has_libfabric().then(|| Program::build(source))?;
        let mut compile = command("cc");
        compile.args(["-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"]);
        compile.arg(program.folder.join("libfabric.so.1"));
        run(compile.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/ofi/double.c"))).assert_succeeded();
        Some(Self(program))
    }

    fn launch(
        &self,
        options: &str,
        (provider, fault): (&str, &str),
        arguments: &[&str],
    ) -> Command {
        let mut mpirun = launch(&self.0, 2, options, arguments);
        mpirun.env("LD_LIBRARY_PATH", &*self.0.folder).envs(SLINGSHOT_KEYS);
        mpirun.env("DOUBLE_PROVIDER", provider).env("DOUBLE_FAULT", fault);
        mpirun
    }
}

#[test]
fn every_size_and_kind_of_memory_travels_over_the_systems_providers() {
    let Some(program) = has_libfabric().then(|| Program::build("rdma/traffic.c")) else { return };
    for provider in ["tcp", "udp;ofi_rxd"] {
        let options = format!("-v {ONLY_OFI} --mca btl_ofi_provider {provider}");
        let outcome = run(&mut launch(&program, 2, &options, &[]));
        outcome.assert_passed(2).assert_says(&[&format!("use libfabric, with {provider}")]);
    }
}

#[test]
fn the_rules_of_efa_and_slingshot_are_kept() {
    let Some(program) = OnDouble::build("rdma/traffic.c") else { return };
    for provider in ["efa", "cxi"] {
        let outcome = run(&mut program.launch(ONLY_OFI, (provider, ""), &[]));
        outcome.assert_passed(2);
        assert_warnings(&outcome, 0);
    }
    let without_reads = run(&mut program.launch(ONLY_OFI, ("efa", "no_rma"), &[]));
    without_reads.assert_passed(2).assert_says(&["has no remote reads"]);
    assert_warnings(&without_reads, 1);
    run(&mut program.launch(ONLY_OFI, ("efa", "reads"), &[])).assert_failed().assert_says(&[
        "can no longer reach each other",
        "efa on efa_0-rdm",
        "remote not ready",
    ]);
    let soon = format!("{ONLY_OFI} --mca btl_ofi_timeout 1");
    run(&mut program.launch(&soon, ("efa", "receive"), &[]))
        .assert_failed()
        .assert_says(&["can no longer reach each other", "its frame is lost"]);
}

#[test]
fn memory_is_registered_as_rarely_as_the_manual_says() {
    let Some(program) = OnDouble::build("ofi/with_double.c") else { return };
    run(&mut program.launch(ONLY_OFI, ("efa", ""), &[])).assert_passed(2);
}

#[test]
fn the_adapter_reads_and_writes_gpu_memory() {
    let Some(program) = OnDouble::build("gpu/with_double.c") else { return };
    candor_tests::harness::build_cuda_double(&program.0.folder);
    let mut mpirun = program.launch(&format!("-v {ONLY_OFI}"), ("efa", ""), &["long_messages"]);
    run(mpirun.env("DOUBLE_PEER_MEMORY", "1"))
        .assert_passed(2)
        .assert_says(&["uses GPUDirect RDMA with rank 1"]);
}

#[test]
fn a_fabric_that_does_not_work_is_a_warning_or_if_demanded_an_error() {
    let Some(program) = OnDouble::build("rdma/disturbed.c") else { return };
    let hasty = "--mca btl_ofi_timeout 100ms --mca btl_ofi_provider";
    for (wanted, double, facts) in [
        ("efa", ("efa", "silent"), ["no answer came through efa on efa_0-rdm", "security group"]),
        ("opx", ("efa", ""), ["has no usable provider opx", "it has efa"]),
        ("cxi", ("cxi", ""), ["could not open its domain", "no network keys"]),
    ] {
        let try_with = |options: &str| {
            let mut mpirun = program.launch(&format!("{options} {hasty} {wanted}"), double, &[]);
            run(mpirun.env_remove("SLINGSHOT_VNIS"))
        };
        let with_tcp = try_with(TWO_HOSTS);
        with_tcp.assert_passed(2).assert_says(&facts);
        assert_warnings(&with_tcp, 1);
        try_with(ONLY_OFI).assert_failed().assert_says(&facts).assert_says(&["rules out `tcp`"]);
    }
}

#[test]
fn a_job_without_such_hardware_never_loads_libfabric() {
    let program = Program::build("rdma/disturbed.c");
    run(&mut launch(&program, 2, TWO_HOSTS, &["! grep -q libfabric /proc/$PPID/maps"]))
        .assert_passed(2);
}

#[test]
fn the_doctor_tries_it() {
    if has_libfabric() {
        let options = ["--doctor", "--mca", "btl", "ofi,self", "--mca", "btl_ofi_provider", "tcp"];
        run(tool("mpirun").args(options).args(TWO_HOSTS.split(' ')))
            .assert_says(&["libfabric  tcp", "ofi    a - b: "]);
    }
}
