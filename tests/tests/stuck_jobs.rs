//! Jobs that hang or end badly are explained, and those that only seem to hang are left alone.

use std::fs;

use candor_tests::harness::{Outcome, Program, Running, command, run, tool};
use serde_json::Value;

const SOURCE: &str = "stuck/scenarios.c";
const DEADLOCK: i32 = 86;
const TIMED_OUT: i32 = 124;
const TCP: [&str; 3] = ["--mca", "btl", "tcp,self"];
const ARENAS: [&str; 2] = ["-x", "ARENAS=1"];
const TWO_HOSTS: [&str; 6] = ["--launcher", "fork", "-H", "a:2,b:2", "--map-by", "node"];

fn site(name: &str) -> String {
    candor_tests::harness::site(SOURCE, name)
}

#[track_caller]
fn assert_ends(outcome: &Outcome, status: i32, facts: &[&str]) {
    assert_eq!(outcome.status.code(), Some(status), "{outcome}");
    outcome.assert_says(facts);
}

/// Runs the scenarios side by side, since each spends its time asleep.
fn run_all<const N: usize>(jobs: [(&str, &[&str]); N]) -> [Outcome; N] {
    let program = Program::build(SOURCE);
    let start = |(name, options)| Running::start(&mut program.launch(4, options, &[name]));
    jobs.map(start).map(Running::finish)
}

fn until_said(job: &mut Running, words: &str) {
    job.until(|job| job.stderr().contains(words).then_some(()));
}

fn late_rank(job: &mut Running) -> i32 {
    job.until(|job| job.stdout().split_once("has pid ")?.1.split_once('\n')?.0.parse().ok())
}

fn let_go(program: &Program) {
    fs::write(program.folder.join("go"), "").unwrap();
}

fn signal(pid: i32, signal: i32) {
    // SAFETY: it takes no pointer, and the process is a rank of this test's job.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

#[test]
fn crossed_collectives_are_explained_on_any_transport() {
    for outcome in run_all([("grid", &[]), ("grid", &TCP), ("grid", &TWO_HOSTS), ("grid", &ARENAS)])
    {
        let facts = [
            "deadlock: 4 of 4 ranks wait for one another",
            "MPI_Alltoall on \"row 1\"",
            "MPI_Alltoall on [MPI_Comm_split of ranks 1, 3]",
            &site("grid"),
            "rank 0 -> 1 -> 3 -> 2 -> 0",
            "MPI_Ialltoall needs none",
        ];
        assert_ends(&outcome, DEADLOCK, &facts);
    }
}

#[test]
fn reports_show_near_misses_absentees_and_threads() {
    let [tag, skipped, threads] =
        run_all([("tag", &[]), ("skipped", &[]), ("threads_all_blocked", &[])]);
    let miss = "Rank 1 holds an unreceived message from rank 0 with tag 5; it waits for tag 6.";
    assert_ends(&tag, DEADLOCK, &["1 of 4 ranks", "MPI_Wait on MPI_COMM_WORLD", miss]);
    assert_ends(
        &skipped,
        DEADLOCK,
        &["ranks 0-2", "Rank 3 reached MPI_Finalize without joining MPI_Barrier"],
    );
    assert_ends(&threads, DEADLOCK, &["4 of 4 ranks", "MPI_Recv on", "MPI_Ssend on"]);
}

#[test]
fn collectives_in_shared_memory_are_explained_as_well() {
    let [skipped, roots] = run_all([("skipped", &ARENAS), ("all_roots", &ARENAS)]);
    let facts = ["ranks 0-2", "Rank 3 reached MPI_Finalize without joining MPI_Barrier"];
    assert_ends(&skipped, DEADLOCK, &facts);
    roots.assert_failed().assert_says(&["disagree", "with root"]);
}

#[test]
fn a_program_without_mpirun_is_watched_too() {
    let program = Program::build(SOURCE);
    let outcome = run(command(&program.path).arg("from_itself"));
    assert_ends(&outcome, DEADLOCK, &["the only rank", "MPI_Probe"]);
}

#[test]
fn a_thread_that_could_still_send_gets_a_report_and_no_verdict() {
    let program = Program::build(SOURCE);
    let options = ["--mca", "stall_report_blocked", "1"];
    let start = |name| Running::start(&mut program.launch(4, &options, &[name]));
    let mut jobs = ["threads_one_free", "threads_cancelling"].map(start);
    jobs.iter_mut().for_each(|job| until_said(job, "Rank 0 has other threads"));
    let_go(&program);
    for job in jobs {
        job.finish().assert_passed(4);
    }
}

#[test]
fn threads_that_cannot_help_prevent_no_verdict() {
    let [parked, forsaken, in_arenas, limited] = run_all([
        ("threads_parked", &[]),
        ("threads_forsaken", &TWO_HOSTS),
        ("threads_forsaken", &ARENAS),
        ("threads_one_free", &["--mca", "stall_limit_blocked", "1"]),
    ]);
    assert_ends(&parked, DEADLOCK, &["4 of 4 ranks", "MPI_Recv on"]);
    for outcome in [forsaken, in_arenas] {
        assert_ends(&outcome, DEADLOCK, &["Rank 3 reached MPI_Finalize without joining"]);
    }
    assert_ends(&limited, TIMED_OUT, &["stall_limit_blocked ends the job"]);
}

#[test]
fn a_thread_may_complete_a_generalized_request_at_any_thread_level() {
    let program = Program::build(SOURCE);
    let options = ["--mca", "stall_report_blocked", "1"];
    let mut job = Running::start(&mut program.launch(4, &options, &["generalized_helped"]));
    until_said(&mut job, "Rank 0 has other threads");
    let_go(&program);
    job.finish().assert_passed(4);
}

#[test]
fn only_a_timer_on_the_wall_clock_or_a_child_prevents_a_verdict() {
    let program = Program::build("stuck/timers.c");
    let options = ["--mca", "stall_report_blocked", "1"];
    let start = |kind| Running::start(&mut program.launch(2, &options, &[kind]));
    let (armed, harmless) =
        (["alarm", "setitimer", "timer_create", "child"].map(start), start("harmless"));
    for mut job in armed {
        until_said(&mut job, "Rank 1 has an armed timer");
    }
    assert_ends(&harmless.finish(), DEADLOCK, &["2 of 2 ranks"]);
}

#[test]
fn waits_for_requests_buffers_and_windows_say_what_would_end_them() {
    let names = ["generalized_forgotten", "buffered_detached", "crossed_locks", "skipped_fence"];
    let [generalized, buffered, locks, fence] = run_all(names.map(|name| (name, &[][..])));
    assert_ends(&generalized, DEADLOCK, &["needs MPI_Grequest_complete"]);
    let send = "rank 1 to receive 1048576 bytes with tag 3";
    assert_ends(&buffered, DEADLOCK, &["MPI_Buffer_detach", send]);
    assert_ends(&locks, DEADLOCK, &["Take locks in one order"]);
    fence.assert_failed().assert_says(&["disagree", "MPI_Win_fence", "MPI_Win_free"]);
}

#[test]
fn finalize_waits_for_nothing_that_need_not_come() {
    let [shared, tcp, session] =
        run_all([("buffered", &[]), ("buffered", &TCP), ("late_session", &[])]);
    for outcome in [shared, tcp] {
        outcome.assert_passed(4).assert_says(&["rank 1 is finalizing, but never received 1"]);
    }
    session.assert_passed(4);
}

#[test]
fn a_slow_operator_is_a_stall_and_no_deadlock() {
    let program = Program::build(SOURCE);
    let mut job =
        Running::start(&mut program.launch(4, &["--mca", "stall_report", "2"], &["slow_operator"]));
    until_said(&mut job, "inside MPI_Reduce");
    let_go(&program);
    assert_eq!(job.finish().assert_passed(4).stderr.matches("stall:").count(), 1);
}

#[test]
fn ranks_that_all_poll_in_vain_are_reported_once_and_left_running() {
    let program = Program::build(SOURCE);
    let options = [&TWO_HOSTS[..], &["--mca", "stall_report", "3", "--mca", "stall_limit", "30"]];
    let start = |name| Running::start(&mut program.launch(4, &options.concat(), &[name]));
    let [mut job, fruitful] = ["all_polling", "fruitful_polling"].map(start);
    until_said(&mut job, "every rank has been testing or probing");
    assert_eq!(fruitful.finish().assert_passed(4).stderr, "");
    let_go(&program);
    let outcome = job.finish();
    outcome.assert_passed(4).assert_says(&["MPI_Test", "MPI_Iprobe", "The job goes on"]);
    assert_eq!(outcome.stderr.matches("stall:").count(), 1);
}

#[test]
fn a_stopped_rank_is_named_and_may_resume() {
    let program = Program::build(SOURCE);
    let mut job =
        Running::start(&mut program.launch(4, &["--mca", "stall_report", "3"], &["stopped"]));
    let rank = late_rank(&mut job);
    let is_waiting = |job: &mut Running| status(job).filter(|ranks| ranks[0]["state"] == "waiting");
    job.until(is_waiting);
    signal(rank, libc::SIGSTOP);
    let_go(&program);
    until_said(&mut job, "stall:");
    job.until(|job| status(job).filter(|ranks| ranks[0]["state"] == "stopped"));
    signal(rank, libc::SIGCONT);
    job.finish().assert_passed(4);
}

#[test]
fn time_limits_end_a_stall_and_say_where_it_is() {
    let [limit, timeout] =
        run_all([("late", &["--mca", "stall_limit", "1"]), ("late", &["--timeout", "4"])]);
    assert_ends(&limit, TIMED_OUT, &["have not arrived", &site("late"), "stall_limit"]);
    assert_ends(&timeout, TIMED_OUT, &["time is up", &site("late")]);
}

/// The ranks of a job, as `mpirun --status --json` gives them once it can.
fn status(job: &Running) -> Option<Vec<Value>> {
    let asked = run(tool("mpirun").args(["--status", &job.child.id().to_string(), "--json"]));
    serde_json::from_str::<Value>(&asked.stdout).ok()?["jobs"][0]["ranks"].as_array().cloned()
}

#[test]
fn a_running_job_can_be_asked() {
    let program = Program::build(SOURCE);
    let mut job = Running::start(&mut program.launch(4, &TWO_HOSTS, &["late"]));
    let pid = late_rank(&mut job);
    let states = ["sleeping", "calling", "waiting", "waiting"];
    let has_settled =
        |ranks: &Vec<Value>| ranks.iter().map(|rank| &rank["state"]).eq(&states.map(Value::from));
    let ranks = job.until(|job| status(job).filter(has_settled));
    assert_eq!((&ranks[0]["pid"], &ranks[0]["call"]), (&pid.into(), &"MPI_Bcast".into()));
    assert_eq!(ranks[3]["waits"][0]["waits_for"], "0-1");
    assert_eq!(ranks[3]["transports"]["tcp"], "ranks 0, 2");

    let text = run(tool("mpirun").args(["--status", &job.child.id().to_string()]));
    text.assert_says(&[&site("late"), "MPI_Barrier #2 on MPI_COMM_WORLD, MPI_Bcast #1"]);

    // A rank's parent is its host's agent, which is asked there.
    let stat = fs::read_to_string(format!("/proc/{}/stat", ranks[3]["pid"])).unwrap();
    let agent = stat.rsplit(") ").next().unwrap().split(' ').nth(1).unwrap();
    let pids = format!("Pids on a: rank 0 is {pid}, 2 is");
    run(tool("mpirun").args(["--status", agent])).assert_says(&[
        "has 4 ranks",
        &site("late"),
        &pids,
    ]);
    let_go(&program);
    job.finish().assert_passed(4);
}

#[test]
fn endings_name_the_last_call() {
    let [crash, abort] = run_all([("crash", &[]), ("abort_job", &[])]);
    assert_ends(&crash, 137, &["rank 2", "SIGKILL", "its last MPI call was MPI_Barrier"]);
    assert_ends(
        &abort,
        9,
        &["rank 2", "MPI_Abort", &site("abort"), "its last MPI call was MPI_Barrier"],
    );
}

#[test]
fn finalize_names_what_is_left_undone() {
    let quiet = ["--mca", "finalize_warnings", "off"];
    let [warned, quiet, roots] =
        run_all([("leftovers", &[]), ("leftovers", &quiet), ("all_roots", &[])]);
    warned.assert_passed(4).assert_says(&[
        "rank 1 is finalizing, but never received 1 message: a message of 8 bytes from rank 0 with tag 7",
        "rank 2 is finalizing, but never completed 1 request: MPI_Irecv from rank 3 with tag 8",
    ]);
    assert_eq!(quiet.assert_passed(4).stderr, "");
    roots.assert_failed().assert_says(&["disagreed on collective call 1", "MPI_Bcast"]);
}

#[test]
fn finalize_counts_every_message_that_has_arrived() {
    let outcome = Program::build("stuck/distant_leftovers.c").run(17, &[], &[]);
    outcome.assert_passed(17).assert_says(&["rank 0 is finalizing, but never received 100"]);
}

fn behind_many_leftovers(what: &str) -> Outcome {
    Program::build("stuck/many_leftovers.c").run(2, &[], &[what])
}

#[test]
fn the_librarys_own_messages_are_never_counted_as_leftovers() {
    let warning = "rank 0 is finalizing, but never received 100 messages: a message of 1 byte from";
    behind_many_leftovers("own_message").assert_passed(2).assert_says(&[warning, "and 97 more"]);
}

#[test]
fn many_leftovers_hide_no_disagreement() {
    let facts = ["disagreed on collective call 1", "MPI_Bcast"];
    behind_many_leftovers("disagreement").assert_failed().assert_says(&facts);
}

#[test]
fn many_leftovers_hide_no_requests_peer() {
    let warning = "never completed 1 request: MPI_Irecv from rank 1 with tag 8";
    behind_many_leftovers("request").assert_passed(2).assert_says(&[warning]);
}

#[test]
fn many_leftovers_keep_no_freed_send_from_arriving() {
    behind_many_leftovers("freed_send").assert_passed(2);
}

#[test]
fn check_exposes_what_works_only_by_luck() {
    let [lucky, buffering, reduction, exchange] = run_all([
        ("needs_buffering", &[]),
        ("needs_buffering", &["--check"]),
        ("overlapping_reduction", &["--check"]),
        ("overlapping_exchange", &["--check"]),
    ]);
    lucky.assert_passed(4);
    assert_ends(&buffering, DEADLOCK, &["Each sends before it receives"]);
    reduction.assert_failed().assert_says(&["MPI_Allreduce", "overlap"]);
    exchange.assert_failed().assert_says(&["MPI_Sendrecv", "overlap"]);
}

#[test]
fn a_stuck_partitioned_transfer_names_its_peer_and_what_it_needs() {
    let program = Program::build("failing/partition_waits.c");
    for (mistake, advice) in [("unready", "MPI_Pready for every"), ("tags", "rank and tag")] {
        let facts = ["waits for rank 0 in a partitioned transfer", advice];
        assert_ends(&program.run(2, &[], &[mistake]), DEADLOCK, &facts);
    }
}

#[test]
fn a_parent_and_its_children_are_judged_together() {
    let program = Program::build("stuck/family.c");
    let [parent, child] =
        ["parent", "child"].map(|it| candor_tests::harness::site("stuck/family.c", it));
    let jobs = [("stay", &[][..]), ("stay", &TWO_HOSTS), ("leave", &[])];
    let jobs = jobs.map(|(how, options)| Running::start(&mut program.launch(2, options, &[how])));
    let [on_one_host, on_two, forsaken] = jobs.map(Running::finish);
    for outcome in [on_one_host, on_two] {
        let facts = ["deadlock between jobs", "rank 1 of another job with tag 7", &parent, &child];
        assert_ends(&outcome, DEADLOCK, &facts);
    }
    assert_ends(&forsaken, DEADLOCK, &["any source with tag 7", &parent]);
}
