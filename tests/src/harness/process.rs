//! Runs a command under a time limit, and checks what came of it.

use std::fmt;
use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::Scratch;

/// Only a hang should reach this, however busy the machine is.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    Running::start(command).finish()
}

/// A started command, which is killed if it is dropped or outlasts the time limit.
pub struct Running {
    pub child: Child,
    command: String,
    /// Output goes to files, which a leftover process cannot hold open as it could a pipe.
    output: Scratch,
    started: Instant,
}

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let output = Scratch::new();
        let [stdout, stderr] = ["out", "err"].map(|name| File::create(output.join(name)).unwrap());
        let child = command.stdout(stdout).stderr(stderr).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { child, command: format!("{command:?}"), output, started: Instant::now() }
    }

    pub fn stdout(&self) -> String {
        self.read("out")
    }

    pub fn stderr(&self) -> String {
        self.read("err")
    }

    /// Waits until `check` gives a value.
    #[track_caller]
    pub fn until<T>(&mut self, mut check: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            if let Some(value) = check(self) {
                return value;
            }
            let elapsed = self.started.elapsed();
            assert!(
                elapsed < TIME_LIMIT,
                "{} is still awaited after {TIME_LIMIT:?}\n{}{}",
                self.command,
                self.stdout(),
                self.stderr()
            );
            sleep((elapsed / 16).clamp(Duration::from_millis(1), Duration::from_millis(50)));
        }
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let status = self.until(|running| running.child.try_wait().unwrap());
        let (stdout, stderr) = (self.stdout(), self.stderr());
        Outcome { command: self.command.clone(), status, stdout, stderr }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.join(name)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A finished command. It displays as all that there is to know about it.
#[must_use]
pub struct Outcome {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn assert_succeeded(&self) -> &Self {
        assert!(self.status.success(), "{self}");
        self
    }

    #[track_caller]
    pub fn assert_failed(&self) -> &Self {
        assert!(!self.status.success(), "expected a failure of {self}");
        self
    }

    /// Every rank of a world of this size reached `check_passed`, once.
    #[track_caller]
    pub fn assert_passed(&self, ranks: u32) -> &Self {
        self.assert_succeeded();
        for rank in 0..ranks {
            let line = format!("rank {rank} of {ranks} passed");
            assert_eq!(self.stdout.matches(&line).count(), 1, "expected {line:?} once from {self}");
        }
        self
    }

    /// Each of these is in the standard output or the standard error.
    #[track_caller]
    pub fn assert_says(&self, facts: &[&str]) -> &Self {
        for fact in facts {
            let is_said = self.stdout.contains(fact) || self.stderr.contains(fact);
            assert!(is_said, "expected {fact:?} from {self}");
        }
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
