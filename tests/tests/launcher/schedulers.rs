//! Jobs in allocations, through stand-ins for the schedulers' commands that run everything here.

use std::fs;
use std::process::Command;
use std::time::Duration;

use candor_tests::harness::{Program, Running, Scratch, command, run, tool};

use crate::{
    assert_all_end, assert_ending, await_pids, numbers, signal, sorted_lines, write_script,
};

/// Starts a task for each of `$hosts`, and ends them all if one fails.
const STEP: &str = r#"
id=0
for host in ${hosts//,/ }; do
    SLURMD_NODENAME=$host SLURM_NODEID=$id SLURM_STEP_ID=0 VIA=${0##*/}:$host \
        env --default-signal "$@" &
    echo pid $! >> tasks; ((++id))
done
for ((; id > 0; id--)); do wait -n || { kill -9 $(jobs -p); exit 1; }; done"#;

const SRUN: &str = r#"
echo "$* $(env | grep -c ^SLURM_GPUS) $SLURM_EXTERNAL_LAUNCHER" >> steps
for word; do [[ $word = --nodelist=* ]] && hosts+=,${word#*=}; done
while [[ $1 = -* ]]; do shift; done
for word; do [ "$word" = : ] && break; command+=("$word"); done
set -- "${command[@]}""#;

const FLUX: &str = r#"
[ $1 = kvs ] && exec echo '{"version": 1, "execution": {"nodelist": ["b", "c"], "R_lite": [
    {"rank": "1", "children": {"core": "7"}}, {"rank": "0", "children": {"core": "0-1"}}]}}'
shift
while [[ $1 = -* ]]; do [[ $1 = --requires=* ]] && hosts=${1#--requires=host:}; shift; done"#;

/// A task of PBS has neither the caller's input nor its environment.
const TM: &str = r#"exec env -i PBS_JOBCOOKIE=$PBS_JOBCOOKIE VIA=${0##*/}:$1 "${@:2}" < /dev/null"#;

const SLURM: &str = "SLURM_JOB_ID=1 SLURM_JOB_NODELIST=b,c SLURM_TASKS_PER_NODE=2,1";

/// `mpirun` with these variables, in a folder that has the stand-ins.
fn in_allocation(folder: &Scratch, variables: &str) -> Command {
    for (name, script) in [
        ("srun", [SRUN, STEP].concat()),
        ("flux", [FLUX, STEP].concat()),
        ("qrsh", r#"[ $1 = -inherit ] && VIA=qrsh:$3 exec sh -c "${*:4}""#.into()),
        ("blaunch", r#"VIA=blaunch:$1 exec sh -c "${*:2}""#.into()),
        ("pbs_tmrsh", TM.into()),
        ("pbsdsh", format!("shift; {TM}")),
    ] {
        write_script(folder, name, &format!("#!/bin/bash\n{script}\n"));
    }
    fs::write(folder.join("hosts"), "b\nb\nc\n").unwrap();
    let mut mpirun = tool("mpirun");
    mpirun.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    mpirun.current_dir(&**folder).envs(variables.split(' ').flat_map(|it| it.split_once('=')));
    mpirun
}

fn tasks(folder: &Scratch) -> Vec<i32> {
    numbers("pid", &fs::read_to_string(folder.join("tasks")).unwrap())
}

#[test]
fn each_scheduler_starts_the_agents_itself() {
    let program = Program::build("ring.c");
    let pbs = "PBS_JOBID=1 PBS_NODEFILE=hosts PBS_JOBCOOKIE=5ECE7";
    for (starter, allocation) in [
        ("srun", SLURM),
        ("qrsh", "JOB_ID=1 PE_HOSTFILE=hosts"),
        ("pbs_tmrsh", pbs),
        ("pbsdsh", &format!("{pbs} PBS_VERSION=TORQUE-6.1.3")),
        ("blaunch", "LSB_JOBID=1 LSB_DJOB_HOSTFILE=hosts"),
        ("flux", &format!("{SLURM} FLUX_URI=local:///flux")),
    ] {
        let mut mpirun = in_allocation(&program.folder, allocation);
        let outcome =
            run(mpirun.args(["sh", "-c", r#"echo $VIA >&2; exec "$0""#]).arg(&program.path));
        let expected = ["b", "b", "c"].map(|host| format!("{starter}:{host}"));
        assert_eq!(sorted_lines(&outcome.assert_passed(3).stderr), expected);
    }
}

#[test]
fn slurm_starts_one_step_with_all_hosts_and_their_gpus() {
    let folder = Scratch::new();
    let job = "SLURM_JOB_NODELIST=localhost,b SLURM_TASKS_PER_NODE=2,1 SLURM_GPUS_PER_TASK=a100:2 \
               SLURM_NODEID=0 CUDA_VISIBLE_DEVICES=5";
    let script =
        "echo $VIA $SLURM_NODEID $SLURM_PROCID $SLURM_LOCALID $SLURM_GPUS_PER_TASK $SLURM_WHOLE";
    let outcome = run(in_allocation(&folder, job).args(["sh", "-c", script]));
    let expected =
        ["srun:b 1 2 0 a100:2", "srun:localhost 0 0 0 a100:2", "srun:localhost 0 1 1 a100:2"];
    assert_eq!(sorted_lines(&outcome.assert_succeeded().stdout), expected);
    let steps = fs::read_to_string(folder.join("steps")).unwrap();
    assert!(steps.starts_with("--nodes=2 --ntasks=2 ") && steps.lines().count() == 1, "{steps}");
    assert!(steps.contains(" --gpus-per-socket=a100:1 ") && steps.ends_with(" 0 1\n"), "{steps}");

    // Within a step, a job on this host alone stays in it.
    let mut nested = in_allocation(&folder, &format!("{job} SLURM_STEP_ID=3"));
    assert_eq!(
        run(nested.args(["-n", "1", "sh", "-c", "echo $VIA"])).assert_succeeded().stdout,
        "\n"
    );
}

#[test]
fn a_heterogeneous_job_has_a_component_for_each_group() {
    let folder = Scratch::new();
    let job = "SLURM_JOB_ID=1 SLURM_HET_SIZE=2 SLURM_JOB_NODELIST_HET_GROUP_0=b SLURM_JOB_NODELIST_HET_GROUP_1=c";
    let outcome = run(in_allocation(&folder, job).args(["printenv", "VIA"]));
    // The stand-in gives all tasks the first command, as it may.
    assert_eq!(sorted_lines(&outcome.assert_succeeded().stdout), ["srun:b", "srun:c"]);
    let steps = fs::read_to_string(folder.join("steps")).unwrap();
    let (first, second) = steps.split_once(" : ").unwrap();
    assert!(first.contains("=b ") && first.contains("--het-group=0"), "{steps}");
    assert!(second.contains("=c ") && second.contains("--het-group=1"), "{steps}");
}

#[test]
fn the_first_hosts_gpus_stay_there() {
    let folder = Scratch::new();
    fs::write(folder.join("two"), "localhost\nb\n").unwrap();
    for job in ["PBS_JOBID=1 PBS_NODEFILE=two PBS_JOBCOOKIE=1", "LSB_JOBID=1 LSB_DJOB_HOSTFILE=two"]
    {
        let mut mpirun = in_allocation(&folder, &format!("{job} CUDA_VISIBLE_DEVICES=GPU-1"));
        let outcome = run(mpirun.args(["sh", "-c", "echo $PMI_RANK $CUDA_VISIBLE_DEVICES"]));
        assert_eq!(sorted_lines(&outcome.assert_succeeded().stdout), ["0 GPU-1", "1"]);
    }
}

#[test]
fn a_step_that_fails_is_named_in_its_own_words() {
    let folder = Scratch::new();
    let outcome = run(in_allocation(&folder, SLURM).args(["--prefix", "/no/such", "true"]));
    assert_ending(
        &outcome,
        255,
        &["cannot start on ", "srun exited with status 1", "/no/such/bin/mpirun"],
    );

    let mut job = Running::start(in_allocation(&folder, SLURM).args([
        "sh",
        "-c",
        "echo pid $$; exec sleep 300",
    ]));
    let ranks = await_pids(&mut job, 3);
    signal(parent_of(ranks[0]), libc::SIGKILL);
    assert_ending(&job.finish(), 255, &["lost the agent on "]);
    assert_all_end(&ranks);
}

fn parent_of(pid: i32) -> i32 {
    numbers("PPid:", &fs::read_to_string(format!("/proc/{pid}/status")).unwrap())[0]
}

/// Ranks that report SIGUSR1, and that take a while to save their work after SIGTERM.
fn start_listeners(folder: &Scratch, options: &[&str]) -> (Running, Vec<i32>) {
    let script = "trap 'echo got $$' USR1; trap 'trap \"\" TERM; sleep 3; seq 99999; : > saved.$$; echo saved $$; exit' TERM
                  echo pid $$; until [ -e go ]; do sleep 0.05 & wait; done 2> /dev/null";
    let mut job =
        Running::start(in_allocation(folder, SLURM).args(options).args(["sh", "-c", script]));
    let ranks = await_pids(&mut job, 3);
    (job, ranks)
}

#[test]
fn a_signal_reaches_each_rank_once_whoever_else_gets_it() {
    // Slurm's default, the same with `scancel --full`, and the trackers that signal every process.
    for (to_mpirun, to_all) in [(false, false), (true, false), (true, true)] {
        let folder = Scratch::new();
        let (mut job, ranks) = start_listeners(&folder, &[]);
        let agents =
            std::collections::BTreeSet::from_iter(ranks.iter().map(|&rank| parent_of(rank)));
        let others = agents.into_iter().chain(ranks).filter(|_| to_all);
        let mpirun = to_mpirun.then_some(job.child.id() as i32);
        others.chain(tasks(&folder)).chain(mpirun).for_each(|pid| signal(pid, libc::SIGUSR1));
        job.until(|job| (numbers("got", &job.stdout()).len() >= 3).then_some(()));
        std::thread::sleep(Duration::from_millis(400));
        fs::write(folder.join("go"), "").unwrap();
        let outcome = job.finish();
        assert_eq!(numbers("got", &outcome.assert_succeeded().stdout).len(), 3, "{outcome}");
    }
}

#[test]
fn a_cancelled_job_saves_its_work_though_its_script_is_killed_first() {
    let folder = Scratch::new();
    let (job, ranks) = start_listeners(&folder, &[]);
    let (tasks, srun) = (tasks(&folder), parent_of(tasks(&folder)[0]));
    [parent_of(srun), job.child.id() as i32].into_iter().for_each(|pid| signal(pid, libc::SIGKILL));
    assert_all_end(&[srun]);
    tasks.iter().for_each(|&task| signal(task, libc::SIGTERM));
    assert_all_end(&tasks);
    assert!(ranks.iter().all(|rank| folder.join(format!("saved.{rank}")).exists()));
    let output = job.stdout();
    assert!(ranks.iter().all(|rank| output.contains(&format!("saved {rank}\n"))));
}

#[test]
fn a_job_may_be_suspended_on_some_hosts() {
    let folder = Scratch::new();
    let (mut job, ranks) = start_listeners(&folder, &["--mca", "link_timeout", "1"]);
    let (agent, root) = (parent_of(ranks[0]), parent_of(parent_of(tasks(&folder)[0])));
    signal(agent, libc::SIGSTOP);
    job.until(|job| job.stderr().contains("it may be suspended there").then_some(()));
    signal(agent, libc::SIGCONT);
    signal(root, libc::SIGSTOP);
    std::thread::sleep(Duration::from_secs(2));
    signal(root, libc::SIGCONT);
    fs::write(folder.join("go"), "").unwrap();
    job.finish().assert_succeeded();
}

#[test]
fn a_hundred_hosts_take_one_step() {
    let folder = Scratch::new();
    let outcome =
        run(in_allocation(&folder, "SLURM_JOB_NODELIST=n[1-100]").args(["printenv", "VIA"]));
    assert_eq!(
        std::collections::BTreeSet::from_iter(outcome.assert_succeeded().stdout.lines()).len(),
        100
    );
    assert_eq!(fs::read_to_string(folder.join("steps")).unwrap().lines().count(), 1);
}

#[test]
fn slurm_is_asked_about_a_task_that_has_lost_its_environment() {
    let program = Program::build("ring.c");
    let task = |title: &str, tasks: u32| {
        write_script(&program.folder, "squeue", &format!("#!/bin/sh\necho {tasks}\n"));
        let script = r#"ln -sf /bin/sh slurmstepd; exec -a "$1" ./slurmstepd -c 'env -i PATH=. ./ring; exit'"#;
        run(command("bash").current_dir(&*program.folder).args(["-c", script, "bash", title]))
    };
    task("slurmstepd: [7.0]", 2)
        .assert_failed()
        .assert_says(&["a wrapper has cleared the variables"]);
    task("slurmstepd: [7.0]", 1).assert_passed(1);
    task("slurmstepd: [7.batch]", 2).assert_passed(1);
}

#[test]
fn the_libpmix_of_slurms_plug_in_is_found_by_any_user() {
    let program = Program::build("ring.c");
    let script = r#"
        mkdir plugins pmix
        echo 'int main(void) {}' | cc -xc - -o srun -Wl,-rpath,"$PWD/plugins"
        echo "const char folder[] = \"$PWD/pmix\";" | cc -xc - -shared -o plugins/mpi_pmix.so
        echo 'void _exit(int); __attribute__((constructor)) void found(void) { _exit(42); }' |
            cc -xc - -shared -fPIC -o pmix/libpmix.so.2
        PATH=$PWD SLURM_STEP_ID=0 PMIX_RANK=0 PMIX_NAMESPACE=job ./ring"#;
    assert_ending(&run(command("sh").current_dir(&*program.folder).args(["-ec", script])), 42, &[]);
}

/// Reads the script's own options, and runs it in an allocation of as many hosts.
const SBATCH: &str = r#"
[ $1 = --wait ] && shift || exit
option() { grep -oP "^#SBATCH.* --$1=\K\S+" $script; }
script=$1 nodes=$(script=$1 option nodes)
SLURM_JOB_ID=1 SLURM_JOB_NODELIST="n[1-$nodes]" SLURM_CPUS_PER_TASK=$(option cpus-per-task) \
    SLURM_TASKS_PER_NODE="$(option ntasks-per-node)(x$nodes)" bash "$@" &> $(option output)"#;

#[test]
fn the_guide_to_a_cluster_works() {
    let folder = Scratch::new();
    let apptainer = r#"[ "$1 $2" = "exec image.sif" -a "$APPTAINER_MOUNT" ] && exec "${@:3}""#;
    for (name, script) in
        [("srun", &*[SRUN, STEP].concat()), ("sbatch", SBATCH), ("apptainer", apptainer)]
    {
        write_script(&folder, name, &format!("#!/bin/bash\n{script}\n"));
    }
    candor_tests::harness::follow_guide(
        "guide-cluster.md",
        |_| true,
        &format!("PATH={:?}:$PATH", &*folder),
    );
}
