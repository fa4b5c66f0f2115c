//! CUDA memory, against the test double of `libcuda` in `tests/gpu/double`.
//!
//! The double interprets the kernels, which shows nothing of what a real GPU makes of them.

use std::fs;
use std::process::{Command, Stdio};

use candor_cuda::kernels::Kernel;
use candor_tests::harness::{Program, Running, Scratch, build_cuda_double, command, run, tool};

/// A program of `tests/c/gpu`, with the double beside it.
struct OnDouble(Program);

impl OnDouble {
    fn build(name: &str) -> Self {
        let program = Program::build(&format!("gpu/{name}.c"));
        build_cuda_double(&program.folder);
        Self(program)
    }

    fn launch(&self, ranks: u32, options: &str, scenario: &[&str]) -> Command {
        let mut mpirun =
            self.0.launch(ranks, &Vec::from_iter(options.split_whitespace()), scenario);
        mpirun.env("LD_LIBRARY_PATH", &*self.0.folder);
        mpirun
    }

    /// The job passes without falling back to anything.
    #[track_caller]
    fn passes(&self, ranks: u32, options: &str, scenario: &[&str]) {
        let outcome = run(&mut self.launch(ranks, options, scenario));
        outcome.assert_passed(ranks);
        assert!(!outcome.stderr.contains("warning"), "{outcome}");
    }
}

const TWO_HOSTS: &str = "--mca launcher fork -H a:2,b:2 --mca btl_tcp_if_include lo";

#[test]
fn messages_travel_between_all_kinds_of_memory() {
    let program = OnDouble::build("messages");
    program.passes(1, "", &[]);
    program.passes(2, "", &[]);
    program.passes(2, "--mca btl tcp,self --mca progress_thread on", &[]);
    // The program does rely on the order with the default stream, and the double does show that.
    let unordered = run(&mut program.launch(1, "--mca cuda_default_stream off", &[]));
    unordered.assert_failed().assert_says(&["in differs"]);
}

#[test]
fn no_call_waits_for_a_stream_that_waits_for_the_program() {
    let program = OnDouble::build("busy");
    program.passes(2, "", &[]);
    program.passes(3, TWO_HOSTS, &[]);
    let mut on_old_driver = program.launch(2, "--mca cuda_ipc_cache 8", &[]);
    run(on_old_driver.env("DOUBLE_BROKEN", "old")).assert_passed(2);
}

#[test]
fn a_long_wait_for_the_default_stream_is_explained() {
    run(&mut OnDouble::build("stalled").launch(2, "--mca stall_report 200ms", &[]))
        .assert_passed(2)
        .assert_says(&["rank 0 has waited 200ms for the default", "rank 1 has waited 200ms for"]);
}

#[test]
fn memory_of_any_kind_stays_on_the_gpu_and_is_not_held() {
    let program = OnDouble::build("memory");
    let outcome = run(&mut program.launch(2, "--verbose", &[]));
    outcome.assert_passed(2).assert_says(&["uses CUDA IPC"]);
    assert!(!outcome.stderr.contains("staging"), "{outcome}");
    // The program does see memory that is held.
    let mapped = run(&mut program.launch(2, "--mca cuda_ipc_cache 8", &[]));
    mapped.assert_failed().assert_says(&["still takes up memory"]);
}

#[test]
fn collectives_match_the_hosts() {
    let program = OnDouble::build("collectives");
    program.passes(2, "", &[]);
    program.passes(3, TWO_HOSTS, &[]);
}

#[test]
fn windows_and_files_match_the_hosts() {
    let program = OnDouble::build("windows_and_files");
    program.passes(1, "", &[]);
    program.passes(3, TWO_HOSTS, &[]);
}

#[test]
fn operators_and_packing_match_the_hosts_with_and_without_kernels() {
    let program = OnDouble::build("kernels");
    program.passes(1, "", &[]);
    program.passes(1, "--mca cuda_kernels off", &[]);
}

#[test]
fn the_driver_is_used_as_promised() {
    let program = OnDouble::build("with_double");
    for (options, scenario) in [
        ("", "bystander"),
        ("", "early"),
        ("", "late"),
        ("", "routes"),
        ("", "two_gpus"),
        ("", "flushing"),
        ("", "rare_failures"),
        ("--mca btl tcp,self", "failed_accesses"),
        ("", "asserted_kinds"),
        ("--mca cuda_ipc off", "long_messages"),
        ("--mca cuda_ipc off", "staging"),
        ("", "full_outbox"),
        ("--mca cuda_ipc_cache 100", "direct"),
        ("--mca cuda_default_stream off", "synchronous_copies"),
        ("--mca cuda off", "unsupported"),
        ("--memory-alloc-kinds cuda:device,rocm", "kinds"),
    ] {
        program.passes(2, options, &[scenario]);
    }

    for (part, topic) in [("ipc", "CUDA IPC"), ("kernels", "self-test"), ("ptx", "INVALID_PTX")] {
        let broken = run(program.launch(2, "", &["sum_and_pack"]).env("DOUBLE_BROKEN", part));
        broken.assert_passed(2).assert_says(&[topic, "stages through host memory"]);
        assert_eq!(
            broken.stderr.matches("candor: warning").count(),
            2,
            "once for each rank: {broken}"
        );
    }

    // As a toolkit's stub does, another library takes the name that cudarc tries first.
    let [driver, other] = ["libcuda.so.1", "libcuda.so"].map(|name| program.0.folder.join(name));
    fs::remove_file(&other).unwrap();
    fs::copy(driver, other).unwrap();
    program.passes(2, "", &["routes"]);
}

#[test]
fn a_failure_of_any_driver_call_is_an_error_or_harmless() {
    run(&mut OnDouble::build("with_double").launch(2, "", &["failures"])).assert_passed(2);
}

#[test]
fn fortran_sections_may_be_on_a_gpu() {
    if Command::new("gfortran").arg("--version").output().is_err() {
        return candor_tests::harness::skip("there is no gfortran");
    }
    let folder = Scratch::new();
    build_cuda_double(&folder);
    let (source, path) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/gpu/section.f90"), folder.join("section"));
    run(tool("mpifort").current_dir(&*folder).args([source, "libcuda.so.1", "-o"]).arg(&path))
        .assert_succeeded();
    OnDouble(Program { path, folder }).passes(1, "", &[]);
}

#[test]
fn doctor_and_status_tell_of_cuda() {
    let program = OnDouble::build("with_double");
    let mut doctor = tool("mpirun");
    doctor.args(["--doctor", "--mca", "btl", "^verbs", "-H", "localhost"]);
    run(doctor.env("LD_LIBRARY_PATH", &*program.0.folder))
        .assert_says(&["driver for CUDA 12.4", "0000:d1:00.0: Test double, 1024 MiB"]);

    let mut job = Running::start(program.launch(2, "", &["linger"]).stdin(Stdio::piped()));
    job.until(|job| job.stdout().contains("lingering").then_some(()));
    let status =
        |job: &mut Running| run(tool("mpirun").args(["--status", &job.child.id().to_string()]));
    job.until(|job| Some(status(job)).filter(|it| it.status.success()))
        .assert_says(&["CUDA IPC to rank 1", "CUDA staging to rank 0"]);
    drop(job.child.stdin.take());
    job.finish().assert_passed(2);
}

#[test]
#[ignore = "needs ptxas; `make test-ptx` runs it"]
fn every_kernel_assembles() {
    let ptxas = std::env::var_os("PTXAS").unwrap_or("ptxas".into());
    let folder = Scratch::new();
    let (source, binary) = (folder.join("kernel.ptx"), folder.join("kernel.cubin"));
    for kernel in Kernel::all() {
        fs::write(&source, kernel.ptx()).unwrap();
        for gpu in ["sm_52", "sm_90"] {
            let mut assemble = command(&ptxas);
            assemble.args(["--warning-as-error", "-arch", gpu, "-o"]).arg(&binary).arg(&source);
            let outcome = run(&mut assemble);
            assert!(outcome.status.success(), "{kernel}: {outcome}\n{}", kernel.ptx());
        }
    }
}
