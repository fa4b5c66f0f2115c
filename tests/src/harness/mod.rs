//! Builds C programs with an installed `mpicc`, and runs them under its `mpirun`.
//!
//! ```no_run
//! use candor_tests::harness::Program;
//!
//! let program = Program::build("ring.c");
//! program.run(2, &["--mca", "btl", "tcp,self"], &[]).assert_passed(2);
//! program.run(2, &["--mca", "btl", "tpc"], &[]).assert_failed().assert_says(&["tpc"]);
//! ```

mod guide;
mod install;
mod process;
mod scratch;

use std::path::{Path, PathBuf};

pub use guide::follow_guide;
pub use install::{command, prefix, profile_folder, tool};
pub use process::{Outcome, Running, run};
pub use scratch::Scratch;

/// The values of the setting `btl` that force each real transport.
pub const TRANSPORTS: [&str; 2] = ["sm,self", "tcp,self"];

/// Says that a test cannot run here. In CI, which installs what the tests need, it fails instead.
#[track_caller]
pub fn skip(why: impl std::fmt::Display) {
    assert!(std::env::var_os("CI").is_none_or(|it| it.is_empty()), "CI skips no test, but {why}");
    eprintln!("skipped: {why}");
}

/// The path of a file in `tests/c`.
pub fn source_path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("c").join(file)
}

/// Such as `ring.c:12`, for the line of a file in `tests/c` that has the comment `site: NAME`.
pub fn site(file: &str, name: &str) -> String {
    let (source, mark) =
        (std::fs::read_to_string(source_path(file)).unwrap(), format!("site: {name}"));
    let index = source.lines().position(|line| line.trim_end_matches(" */").ends_with(&mark));
    format!("{}:{}", file.rsplit('/').next().unwrap(), index.expect("a line with that mark") + 1)
}

/// Whether programs can be built against Debian's `mpich` or `openmpi`; if not, it says so. The
/// wrappers alone do not tell, since Open MPI's come with its launcher and without its headers.
pub fn can_build_for(family: &str) -> bool {
    let mut preprocess = command(format!("mpicc.{family}"));
    preprocess.args(["-E", "-include", "mpi.h", "-xc", "/dev/null"]);
    let has_header = preprocess.output().is_ok_and(|output| output.status.success());
    if !has_header {
        skip(format_args!("Debian's lib{family}-dev is not installed"));
    }
    has_header
}

/// Makes the test double of `libcuda` in this folder.
pub fn build_cuda_double(folder: &Path) {
    let sources = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("gpu/double"));
    let sources = sources.unwrap().map(|entry| entry.unwrap().path());
    let mut compile = command("cc");
    compile.args(["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread"]);
    compile.args(sources.filter(|path| path.extension().is_some_and(|it| it == "c")));
    let library = folder.join("libcuda.so.1");
    run(compile.args(["-lm", "-Wl,-soname,libcuda.so.1", "-o"]).arg(library)).assert_succeeded();
    std::os::unix::fs::symlink("libcuda.so.1", folder.join("libcuda.so")).unwrap();
}

/// A compiled program in a folder of its own, in which it also runs.
pub struct Program {
    pub path: PathBuf,
    pub folder: Scratch,
}

impl Program {
    /// Compiles a C or C++ file, named relative to `tests/c`. Warnings are errors.
    pub fn build(file: &str) -> Self {
        Self::build_with(file, &[])
    }

    pub fn build_with(file: &str, options: &[&str]) -> Self {
        let (source, folder) = (source_path(file), Scratch::new());
        let path = folder.join(source.file_stem().expect("a file name"));
        let mut compile = tool(if file.ends_with(".cpp") { "mpicxx" } else { "mpicc" });
        compile.args(["-Wall", "-Wextra", "-Werror", "-g", "-pthread", "-I"]).arg(source_path(""));
        run(compile.args(options).arg(source).arg("-o").arg(&path).arg("-lm")).assert_succeeded();
        Self { path, folder }
    }

    /// `mpirun -n RANKS OPTIONS PROGRAM ARGUMENTS`, for a test that changes or starts it itself.
    pub fn launch(
        &self,
        ranks: u32,
        options: &[&str],
        arguments: &[&str],
    ) -> std::process::Command {
        let mut mpirun = tool("mpirun");
        mpirun.args(["-n", &ranks.to_string()]).args(options).arg(&self.path).args(arguments);
        mpirun.current_dir(&*self.folder);
        mpirun
    }

    /// Runs that command to its end.
    pub fn run(&self, ranks: u32, options: &[&str], arguments: &[&str]) -> Outcome {
        run(&mut self.launch(ranks, options, arguments))
    }
}
