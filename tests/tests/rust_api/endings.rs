//! Jobs that fail, and what they say. The ignored tests are those jobs.

use std::panic;
use std::time::Duration;

use candor_mpi::{Communicator, ErrorKind, Result, Window, op};
use candor_tests::harness::{Outcome, command, run};

/// The place of the line that ends in the comment `// mark`.
fn place(mark: &str) -> String {
    let is_marked = |line: &str| line.ends_with(&format!("// {mark}"));
    let index = include_str!("endings.rs").lines().position(is_marked).unwrap();
    format!("{}:{}", file!(), index + 1)
}

fn failure_of(job: &str, settings: &[(&str, &str)]) -> Outcome {
    let mut test = command(std::env::current_exe().unwrap());
    test.args([&format!("endings::{job}"), "--exact", "--ignored"]).envs(settings.iter().copied());
    let outcome = run(&mut test);
    outcome.assert_failed();
    outcome
}

#[candor_mpi::test(ranks = 3)]
#[ignore = "fails on purpose"]
fn deadlock(world: &Communicator) -> Result<()> {
    match world.rank() {
        0 => world.recv::<u8>(1).map(drop),             // receive
        1 => world.irecv::<u8>(2)?.wait().map(drop),    // wait
        _ => world.allreduce(1.0, op::sum).map(|_| ()), // allreduce
    }
}

#[test]
fn a_deadlock_names_each_line() {
    let places = ["receive", "wait", "allreduce"].map(place);
    failure_of("deadlock", &[])
        .assert_says(&["deadlock: 3 of 3 ranks", "MPI_Recv", "MPI_Allreduce"])
        .assert_says(&places.each_ref().map(String::as_str));
}

#[candor_mpi::test(ranks = 2)]
#[ignore = "fails on purpose"]
fn stuck_futures(world: &Communicator) -> Result<()> {
    let receiving = world.irecv::<u8>(1 - world.rank())?; // future
    crate::requests::block_on(receiving).0.map(drop)
}

#[test]
fn a_stall_names_the_line_of_a_future() {
    let limit = [("CANDOR_STALL_LIMIT", "2"), ("CANDOR_STALL_REPORT_BLOCKED", "1")];
    failure_of("stuck_futures", &limit).assert_says(&[&place("future")]);
}

#[candor_mpi::test(ranks = 3)]
#[ignore = "fails on purpose"]
fn panic_beside_a_blocked_thread(world: &Communicator) {
    std::thread::scope(|scope| {
        scope.spawn(|| world.recv::<u8>(candor_mpi::Any));
        assert!(world.rank() != 1, "out of cheese"); // panic
    });
}

#[candor_mpi::test(ranks = 3)]
#[ignore = "fails on purpose"]
fn panic_alone(world: &Communicator) -> Result<()> {
    assert!(world.rank() != 1, "out of cheese"); // alone
    world.barrier()
}

#[test]
fn a_panic_names_its_rank_and_line() {
    let report = format!("panicked at {}", place("alone"));
    failure_of("panic_alone", &[]).assert_says(&["rank 1 on", &report, "out of cheese"]);
    let report = format!("a thread of rank 1 panicked at {}", place("panic"));
    failure_of("panic_beside_a_blocked_thread", &[]).assert_says(&["deadlock", &report]);
}

#[candor_mpi::test(ranks = 2)]
fn a_panic_that_is_caught_ends_nothing(world: &Communicator) -> Result<()> {
    assert!(panic::catch_unwind(|| panic!("caught")).is_err());
    assert!(std::thread::spawn(|| panic!("joined")).join().is_err());
    assert_eq!(world.allreduce(1, op::sum)?, 2);
    Ok(())
}

#[candor_mpi::test(ranks = 1)]
#[ignore = "fails on purpose"]
fn boxed_io_error(_: &Communicator) -> Result<(), Box<dyn std::error::Error>> {
    struct Mode;

    impl std::str::FromStr for Mode {
        type Err = ();

        fn from_str(_: &str) -> Result<Self, ()> {
            Err(())
        }
    }
    let parse = |text: &str| -> Result<Mode, ()> {
        let mode: Mode = text.parse()?;
        Ok(mode)
    };
    let first = |text: &str| Some(text.get(..1)?.len());
    assert!(first("").is_none() && parse("").is_err());
    for _ in 0..1 {
        let _ = !(std::fs::read("/no/such/file")?.len() | 1); // boxed
    }
    Ok(())
}

#[candor_mpi::test(ranks = 1)]
#[ignore = "fails on purpose"]
fn io_error_in_a_helper(_: &Communicator) -> Result<()> {
    fn read(path: &(impl AsRef<std::path::Path> + ?Sized)) -> Result<Vec<u8>> {
        Ok(std::fs::read(path)?) // helper
    }
    assert_eq!(read("/").unwrap_err().kind(), ErrorKind::Io(std::io::ErrorKind::IsADirectory));
    read("/no/such/file")?;
    Ok(())
}

#[candor_mpi::test(ranks = 1)]
#[ignore = "fails on purpose"]
fn error_after_a_handled_one(_: &Communicator) -> std::io::Result<()> {
    let try_to_read = || Ok::<_, std::io::Error>(std::fs::read("/")?.len()); // handled
    assert!(try_to_read().is_err());
    Err(std::io::Error::other("no input"))
}

#[test]
fn an_io_error_has_its_line() {
    for (job, mark) in [("boxed_io_error", "boxed"), ("io_error_in_a_helper", "helper")] {
        let outcome = failure_of(job, &[]);
        let report = outcome.stdout.lines().find(|line| line.contains("No such file")).unwrap();
        assert!(report.contains(&place(mark)) && report.matches(".rs:").count() == 1, "{outcome}");
    }
    let outcome = failure_of("error_after_a_handled_one", &[]);
    assert!(!outcome.assert_says(&["no input"]).stdout.contains(&place("handled")), "{outcome}");
}

#[candor_mpi::test(ranks = 2)]
#[ignore = "fails on purpose"]
fn error_with_a_window_open(world: &Communicator) -> Result<()> {
    let mut window = Window::<u8>::new(world, 1)?;
    let _access = window.lock_all()?;
    world.send(&1, 7 * world.rank())?; // error
    world.barrier()
}

#[test]
fn an_error_names_its_rank_and_line() {
    failure_of("error_with_a_window_open", &[]).assert_says(&[
        "rank 1 on",
        &place("error"),
        "rank 7",
    ]);
}

#[candor_mpi::test(ranks = 1)]
#[ignore = "fails on purpose"]
fn abort_while_the_output_is_locked(world: &Communicator) {
    let _held = std::io::stdout().lock();
    std::thread::scope(|scope| _ = scope.spawn(|| world.abort(3, "out of cheese")));
}

#[test]
fn an_abort_does_not_wait_for_the_output() {
    failure_of("abort_while_the_output_is_locked", &[]).assert_says(&["out of cheese"]);
}

#[candor_mpi::test(ranks = 2)]
#[should_panic(expected = "panicked inside an MPI call")]
fn a_panic_in_an_operator_cannot_be_caught(world: &Communicator) {
    panic::set_hook(Box::new(|_| {}));
    let reduce = panic::AssertUnwindSafe(|| world.allreduce(1_u8, |_, _| panic!()));
    let _ = panic::catch_unwind(reduce);
}

#[candor_mpi::test(ranks = 2)]
#[should_panic(expected = "panicked: unhooked")]
fn a_panic_ends_the_job_without_the_hook(world: &Communicator) -> Result<()> {
    panic::set_hook(Box::new(|_| {}));
    assert!(world.rank() == 0, "unhooked");
    world.barrier()
}

#[candor_mpi::test(ranks = 2)]
#[should_panic(expected = "no input")]
fn an_abort_gives_its_reason(world: &Communicator) -> Result<()> {
    if world.rank() == 1 {
        world.abort(3, "no input");
    }
    world.barrier()
}

#[candor_mpi::test(ranks = 2, timeout = 1)]
#[should_panic(expected = "its timeout of 1s")]
fn a_test_has_a_time_limit(_: &Communicator) {
    std::thread::sleep(Duration::from_secs(100));
}

#[candor_mpi::test(ranks = 0)]
#[should_panic(expected = "asks for 0 ranks")]
fn a_test_needs_ranks(_: &Communicator) {}

#[test]
#[should_panic(expected = "use #[candor_mpi::test(ranks = 2)]")]
fn a_plain_test_cannot_start_ranks() {
    candor_mpi::run(2, |_| Ok(()));
}

/// `run` gives the test's own process a job of one, which starts nothing.
#[test]
#[ignore = "needs a process to itself"]
fn calls_after_the_end() {
    let (world, request, mut window) = candor_mpi::run(1, |world| {
        let window = Window::<u8>::new(world, 1)?;
        Ok((world.clone(), world.irecv::<u8>(0)?, window))
    });
    for error in [world.barrier().err(), request.wait().err(), window.local().err()] {
        assert_eq!(error.map(|it| it.kind()), Some(ErrorKind::Ended));
    }
    drop((world, window));
    candor_mpi::run(1, |_| Ok(()));
}

#[test]
fn handles_that_outlive_the_job_fail() {
    failure_of("calls_after_the_end", &[]).assert_says(&["can call candor_mpi::run only once"]);
}

#[candor_mpi::test(ranks = 2)]
#[ignore = "fails on purpose"]
fn c_library_starts_mpi(world: &Communicator) {
    assert_eq!(world.size(), 2);
    let name = std::ffi::CString::new(std::env::var("C_MPI_LIBRARY").unwrap()).unwrap();
    // SAFETY: every MPI library has this function, which takes null pointers.
    unsafe {
        let symbol = libc::dlsym(
            libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL),
            c"MPI_Init".as_ptr(),
        );
        let init: Option<extern "C" fn(usize, usize) -> i32> = std::mem::transmute(symbol);
        init.unwrap()(0, 0);
    }
}

#[test]
fn a_c_library_does_not_get_a_world_of_its_own() {
    let ours = candor_tests::harness::prefix().join("lib/libmpi_abi.so.1");
    failure_of("c_library_starts_mpi", &[("C_MPI_LIBRARY", ours.to_str().unwrap())])
        .assert_says(&["a second MPI library was started"]);
    if candor_tests::harness::can_build_for("mpich") {
        failure_of("c_library_starts_mpi", &[("C_MPI_LIBRARY", "libmpich.so.12")])
            .assert_says(&["another MPI library than Candor"]);
    }
}

#[candor_mpi::test(ranks = 2, timeout = 60)]
fn a_forked_child_leaves_run_without_its_parent(world: &Communicator) -> Result<()> {
    assert_eq!(world.size(), 2);
    let (copy, mut window) = (world.duplicate()?, Window::<u32>::new(world, 1)?);
    let other = 1 - world.rank();
    let receiving = copy.irecv::<u32>(other)?;
    for expected in [0, 1, 101] {
        // SAFETY: the child takes no lock that another thread of the test holds.
        let child = unsafe { libc::fork() };
        match (child, expected) {
            (0, 0) => return Ok(()),
            (0, 1) => return world.barrier(),
            (0, _) => panic!("in the child"),
            _ => {}
        }
        let mut status = 0;
        // SAFETY: the pointer is to an integer.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        assert_eq!(status, expected << 8);
    }
    copy.send(&7_u32, other)?;
    assert_eq!(receiving.wait()?, 7);
    window.fenced(|access| access.put(&9_u32, other, 0))?;
    assert_eq!(window.local()?[0], 9);
    Ok(())
}

#[candor_mpi::test(ranks = 2)]
#[ignore = "fails on purpose"]
fn error_beside_a_collective(world: &Communicator) -> Result<()> {
    if world.rank() == 1 {
        return world.recv::<u8>(0).map(drop);
    }
    let mut sum = 1;
    world.scope(|scope| {
        scope.iallreduce_in_place(&mut sum, op::sum)?;
        Ok(std::fs::read("/no/such/file").map(drop)?)
    })
}

#[test]
fn an_error_that_a_scope_holds_up_is_in_the_report() {
    let limit = [("CANDOR_STALL_LIMIT", "3"), ("CANDOR_STALL_REPORT_BLOCKED", "1")];
    failure_of("error_beside_a_collective", &limit).assert_says(&["in a scope", "No such file"]);
}
