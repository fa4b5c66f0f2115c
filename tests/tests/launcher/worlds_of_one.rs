//! A job never falls apart into worlds of one: its ranks join, or it fails and says why.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use candor_tests::harness::{
    Outcome, Program, Scratch, can_build_for, command, run, source_path, tool,
};

use crate::{assert_ending, shell_job};

const CLOSE_ALL: &str = r#"for fd in {3..200}; do eval "exec $fd>&-"; done"#;

fn behind(script: &str, options: &[&str], program: &Program, arguments: &[&str]) -> Outcome {
    program.run(2, &[options, &["bash", "-c", script]].concat(), arguments)
}

#[test]
fn ranks_join_without_their_environment() {
    let program = Program::build("launch/neighbours.c");
    for script in [
        r#"exec env -i "$0" 2"#,
        r#"env -u _CANDOR_CONTACT "$0" 2; exit"#,
        &format!(r#"{CLOSE_ALL}; env -i "$0" 2; exit"#),
        &format!(r#"exec env -i bash -c '({CLOSE_ALL}; "$0" 2); exit' "$0""#),
    ] {
        behind(script, &[], &program, &[]).assert_passed(2);
    }
    let cut_off = behind(&format!(r#"{CLOSE_ALL}; exec env -i "$0" 1"#), &[], &program, &[]);
    cut_off.assert_failed().assert_says(&["both cleared its environment and closed"]);
}

#[test]
fn settings_reach_ranks_without_their_environment() {
    let outcome = Program::build("ring.c").run(2, &["--profile", "env", "-i"], &[]);
    outcome.assert_passed(2).assert_says(&["profile: 2 ranks"]);
}

#[test]
fn a_job_within_a_job_is_its_own_world() {
    let (program, mpirun) = (Program::build("launch/neighbours.c"), tool("mpirun"));
    let inner = [mpirun.get_program().to_str().unwrap(), "-n", "1", "env", "-i"];
    let outcome = program.run(2, &inner, &["1"]);
    assert_eq!(outcome.assert_succeeded().stdout.matches("rank 0 of 1 passed").count(), 2);
}

#[test]
fn a_program_that_a_running_rank_starts_is_alone() {
    let (parent, child) = (Program::build("launch/runs_command.c"), Program::build("ring.c"));
    let mut commands = vec![format!("{:?}", child.path), format!("env -i {:?}", child.path)];
    if can_build_for("mpich") {
        commands
            .push(format!("env -u LD_LIBRARY_PATH {:?}", built_by("mpich", &child.folder, &[])));
    }
    for line in commands {
        let outcome = parent.run(2, &[], &[&line]);
        assert_eq!(outcome.assert_passed(2).stdout.matches("rank 0 of 1 passed").count(), 2);
    }
}

fn built_by(family: &str, folder: &Scratch, flags: &[&str]) -> PathBuf {
    let (mut compile, path) = (command(format!("mpicc.{family}")), folder.join(family));
    run(compile.arg(source_path("ring.c")).arg("-o").arg(&path).args(flags)).assert_succeeded();
    path
}

#[test]
fn a_program_that_keeps_its_own_mpi_fails_the_job() {
    let folder = Scratch::new();
    for family in ["mpich", "openmpi"].into_iter().filter(|family| can_build_for(family)) {
        let program = built_by(family, &folder, &[]);
        for (options, script) in [
            ("-n 2 --mca redirect off", r#"exec "$0""#),
            ("-n 2", r#"env -u LD_LIBRARY_PATH -u LD_AUDIT "$0" 2>&1; exit 0"#),
        ] {
            let outcome = run(shell_job(options, script).arg(&program));
            outcome
                .assert_failed()
                .assert_says(&["another MPI library than Candor", "allow_other_mpi"]);
            assert!(!outcome.stdout.contains("passed"), "{outcome}");
        }
        // It is only looked for, so it must still be there.
        let again = r#"while env -i PATH="$PATH" "$0"; do :; done"#;
        let outcome = run(shell_job("-n 2", again).arg(&program));
        assert_ending(&outcome, 1, &["has cleared the environment of", "libmpi"]);
    }
}

#[test]
fn static_and_setgid_programs_fail_the_job_unless_they_may_be_alone() {
    if !can_build_for("mpich") {
        return;
    }
    let folders = [Scratch::new(), Scratch::new()];
    let statically = ["-l:libmpich.a", "-Wl,--as-needed", "-lm", "-lhwloc", "-lucp", "-lucs"];
    let mut programs = vec![built_by("mpich", &folders[0], &statically)];
    let setgid = built_by("mpich", &folders[1], &[]);
    // Only root may give a file to any group.
    if std::os::unix::fs::chown(&setgid, None, Some(65534)).is_ok() {
        fs::set_permissions(&setgid, fs::Permissions::from_mode(0o2755)).unwrap();
        programs.push(setgid);
    } else {
        candor_tests::harness::skip("this user cannot make a setgid program");
    }
    for program in &programs {
        let direct = run(tool("mpirun").args(["-n", "2"]).arg(program));
        for outcome in [direct, run(shell_job("-n 2", r#""$0"; exit 0"#).arg(program))] {
            // A file system may be mounted nosuid, and then the program is redirected.
            if !outcome.stdout.contains("rank 1 of 2 passed") {
                outcome.assert_failed().assert_says(&["static or setuid"]);
            }
        }
    }
    for options in ["-n 1", "-n 2 --mca allow_other_mpi on"] {
        run(shell_job(options, r#""$0""#).arg(&programs[0]))
            .assert_succeeded()
            .assert_says(&["rank 0 of 1 passed"]);
    }
}

/// As PyTorch does in a container, when the job uses NCCL.
#[test]
fn a_program_may_load_another_mpi_that_it_never_starts() {
    if can_build_for("mpich") {
        let script = "LD_PRELOAD=libmpich.so.12 sleep 0.5";
        run(&mut shell_job("-n 2 --mca redirect off", script)).assert_succeeded();
    }
}

#[test]
fn a_library_that_is_opened_by_its_full_path_is_ours() {
    if can_build_for("mpich") {
        let path = run(command("cc").arg("-print-file-name=libmpich.so.12")).stdout;
        let outcome = Program::build("launch/opens_other_mpi.c").run(2, &[], &[path.trim()]);
        assert_eq!(outcome.assert_succeeded().stdout, "a world of 2\n".repeat(2));
    }
}

#[test]
fn another_launchers_ranks_fail_without_their_environment() {
    let program = Program::build("ring.c");
    let hydra = |ranks: &str, script: &str| {
        run(command("mpiexec.mpich").args(["-n", ranks, "sh", "-c", script]).arg(&program.path))
    };
    if can_build_for("mpich") {
        // The second waits, so that both ranks are there to be counted.
        for script in [r#"env -i "$0"; exit"#, r#"sleep 0.5; exec env -i "$0""#] {
            hydra("2", script)
                .assert_failed()
                .assert_says(&["a wrapper has cleared the variables"]);
            hydra("1", script).assert_passed(1);
        }
        let mut apart = command("mpiexec.mpich");
        apart.args(["-launcher", "fork", "-hosts", "127.0.0.1,127.0.0.2", "-n", "2", "sh", "-c"]);
        let outcome = run(apart.arg(r#"sleep 0.5; exec env -i "$0""#).arg(&program.path));
        outcome.assert_failed().assert_says(&["a wrapper has cleared the variables"]);
    }
}
