//! Ranks that another launcher starts.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};

use candor_tests::harness::{Program, Running, command, run};

/// A PMI-1 server with short values, so that cards have to be cut into pieces.
struct Server {
    store: Mutex<HashMap<String, String>>,
    barrier: Barrier,
    gets: AtomicUsize,
}

const LONGEST_VALUE: usize = 64;

impl Server {
    fn new(ranks: usize) -> Self {
        Self { store: Mutex::default(), barrier: Barrier::new(ranks), gets: AtomicUsize::new(0) }
    }

    /// Serves one rank, and returns its last command.
    fn serve(&self, socket: UnixStream) -> String {
        let mut last = String::new();
        for line in BufReader::new(&socket).lines().map_while(Result::ok) {
            let fields: HashMap<_, _> =
                line.split(' ').filter_map(|word| word.split_once('=')).collect();
            let reply = match fields["cmd"] {
                "init" => "response_to_init rc=0".into(),
                "get_maxes" => format!("maxes keylen_max=64 vallen_max={LONGEST_VALUE}"),
                "get_my_kvsname" => "my_kvsname kvsname=job".into(),
                "get_appnum" => "appnum appnum=-1".into(),
                "get_universe_size" => "universe_size size=-1".into(),
                "put" if fields["value"].len() < LONGEST_VALUE => {
                    self.store.lock().unwrap().insert(fields["key"].into(), fields["value"].into());
                    "put_result rc=0".into()
                }
                "get" => {
                    self.gets.fetch_add(1, Relaxed);
                    format!("get_result rc=0 value={}", self.store.lock().unwrap()[fields["key"]])
                }
                "barrier_in" => {
                    self.barrier.wait();
                    "barrier_out".into()
                }
                "finalize" => "finalize_ack".into(),
                _ => return line,
            };
            writeln!(&socket, "cmd={reply}").unwrap();
            last = line;
        }
        last
    }
}

/// Starts each rank, with the thread that serves it.
fn under_pmi(
    program: &Program,
    ranks: usize,
    argument: &str,
) -> Vec<(Running, std::thread::JoinHandle<String>)> {
    under_pmi_with(&Arc::new(Server::new(ranks)), program, ranks, argument, &[])
}

fn under_pmi_with(
    server: &Arc<Server>,
    program: &Program,
    ranks: usize,
    argument: &str,
    variables: &[(&str, &str)],
) -> Vec<(Running, std::thread::JoinHandle<String>)> {
    let start = |rank: usize| {
        let (server, (ours, theirs)) = (server.clone(), UnixStream::pair().unwrap());
        let mut process = command(&program.path);
        process.arg(argument).stdin(OwnedFd::from(theirs)).env("PMI_FD", "0");
        process.envs(variables.iter().copied());
        process.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", ranks.to_string());
        (Running::start(&mut process), std::thread::spawn(move || server.serve(ours)))
    };
    (0..ranks).map(start).collect()
}

#[test]
fn a_rank_that_never_calls_mpi_init_is_missed() {
    let program = Program::build("launch/neighbours.c");
    let (server, (ours, theirs)) = (Server::new(2), UnixStream::pair().unwrap());
    std::thread::spawn(move || server.serve(ours));
    let mut rank = command(&program.path);
    rank.arg("2").stdin(OwnedFd::from(theirs)).env("CANDOR_STALL_LIMIT", "1");
    let outcome = run(rank.envs([("PMI_FD", "0"), ("PMI_RANK", "1"), ("PMI_SIZE", "2")]));
    outcome.assert_failed().assert_says(&["stall: rank 1 has waited 1s for other ranks to start"]);
}

#[test]
fn ranks_notice_a_death_that_the_launcher_does_not_tell() {
    let program = Program::build("survival/scenarios.c");
    for transports in ["sm,self", "tcp,self"] {
        let variables = [("OMPI_MCA_mpi_ft_enable", "true"), ("OMPI_MCA_btl", transports)];
        let ranks =
            under_pmi_with(&Arc::new(Server::new(6)), &program, 6, "collectives", &variables);
        let outcomes = Vec::from_iter(ranks.into_iter().map(|(rank, _)| rank.finish()));
        assert_eq!(outcomes.iter().filter(|it| it.status.success()).count(), 5, "{}", outcomes[0]);
        outcomes[0].assert_says(&["5 of 6 have survived"]);
    }
}

#[test]
fn ranks_join_and_share_memory_through_pmi() {
    let program = Program::build("launch/neighbours.c");
    for (rank, (process, server)) in under_pmi(&program, 3, "3").into_iter().enumerate() {
        process.finish().assert_succeeded().assert_says(&[&format!("rank {rank} of 3 passed")]);
        assert_eq!(server.join().unwrap(), "cmd=finalize");
    }
}

#[test]
fn one_rank_of_a_host_reads_the_store() {
    let (program, server) = (Program::build("launch/neighbours.c"), Arc::new(Server::new(24)));
    for (rank, (process, _)) in
        under_pmi_with(&server, &program, 24, "24", &[]).into_iter().enumerate()
    {
        process.finish().assert_succeeded().assert_says(&[&format!("rank {rank} of 24 passed")]);
    }
    // Each piece is read once, and the two with the job's secret by all.
    let (gets, pieces) = (server.gets.load(Relaxed), server.store.lock().unwrap().len());
    assert_eq!(gets, pieces + 2 * 23);
}

#[test]
fn an_abort_reaches_the_pmi_server() {
    let program = Program::build("launch/endings.c");
    let mut ranks = under_pmi(&program, 2, "abort");
    let (process, server) = ranks.remove(1);
    crate::assert_ending(&process.finish(), 7, &["rank 1 on", "MPI_Abort"]);
    assert_eq!(server.join().unwrap(), "cmd=abort exitcode=7");
}

#[test]
fn a_deadlock_is_explained_without_mpirun() {
    let program = Program::build("stuck/scenarios.c");
    let mut ranks = under_pmi(&program, 4, "grid");
    let (process, server) = ranks.remove(0);
    crate::assert_ending(&process.finish(), 86, &["4 of 4 ranks wait", "scenarios.c:"]);
    assert_eq!(server.join().unwrap(), "cmd=abort exitcode=86");
}

#[test]
fn a_death_is_noticed_without_mpirun() {
    let program = Program::build("stuck/scenarios.c");
    let mut ranks: Vec<_> =
        under_pmi(&program, 4, "crash").into_iter().map(|(rank, _)| rank).collect();
    let (first, others) = ranks.split_first_mut().unwrap();
    first.until(|first| {
        let said: String = others.iter().chain([&*first]).map(Running::stderr).collect();
        (said.contains("rank 2 on") && said.contains("its last MPI call was MPI_Barrier"))
            .then_some(())
    });
}

#[test]
fn ranks_join_through_pmix() {
    let launchers = ["prterun", "mpirun.openmpi"];
    let Some(launcher) =
        launchers.into_iter().find(|name| command(name).arg("--version").output().is_ok())
    else {
        return candor_tests::harness::skip(format_args!(
            "no PMIx launcher ({}) is installed",
            launchers.join(", ")
        ));
    };
    let program = Program::build("launch/neighbours.c");
    let mut job = command(launcher);
    job.args(["--allow-run-as-root", "--host", "localhost:3", "--bind-to", "none", "-n", "3"]);
    run(job.arg(&program.path).arg("3")).assert_passed(3);
}

#[test]
fn ranks_that_cannot_join_do_not_run_alone() {
    let program = Program::build("launch/neighbours.c");
    let pmix =
        [("PMIX_RANK", "0"), ("PMIX_NAMESPACE", "job"), ("CANDOR_PMIX_LIBRARY", "/no/such.so")];
    for (variables, fact) in [
        (&[("SLURM_STEP_NUM_TASKS", "4")][..], "--mpi=pmi2"),
        (&[("OMPI_COMM_WORLD_SIZE", "4")], "one of 4"),
        (&[("PMI_FD", "99"), ("PMI_RANK", "0"), ("PMI_SIZE", "4")], "PMI_FD=99"),
        (&pmix, "/no/such.so"),
        (&[("_CANDOR_CONTACT", "0:from:another:release")], "the mpirun installed with the library"),
    ] {
        let outcome = run(command(&program.path).arg("1").envs(variables.iter().copied()));
        outcome.assert_failed().assert_says(&[fact]);
    }
    let batch_script = [("SLURM_NTASKS", "4"), ("SLURM_PROCID", "0")];
    run(command(&program.path).arg("1").envs(batch_script)).assert_passed(1);
}
