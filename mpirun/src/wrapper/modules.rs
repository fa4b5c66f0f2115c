//! Fortran modules for an installation that was made without gfortran, compiled on first use.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// A folder with the modules, if `include` lacks them and this compiler can make them. Otherwise
/// the compiler itself will say what is missing, and programs that use `mpif.h` still build.
pub fn compiled_elsewhere(include: &Path, compiler: &[OsString]) -> Option<PathBuf> {
    let is_gfortran = compiler.iter().any(|word| word.to_string_lossy().contains("gfortran"));
    if include.join("mpi.mod").exists() || !is_gfortran {
        return None;
    }
    let source = include.join("candor_mpi.f90");
    let run = || {
        let mut command = Command::new(&compiler[0]);
        command.args(&compiler[1..]).stdin(Stdio::null());
        command
    };
    let mut key = DefaultHasher::new();
    (fs::read(&source).ok()?, run().arg("-dumpfullversion").output().ok()?.stdout).hash(&mut key);
    let folder = cache()?.join(format!("fortran-{:016x}", key.finish()));
    if !folder.exists() {
        // A parallel build may do this several times at once; the first to finish wins.
        let draft = folder.with_extension(std::process::id().to_string());
        fs::create_dir_all(&draft).ok()?;
        let compiled = run().args(["-w", "-fsyntax-only", "-J"]).arg(&draft).arg(source).status();
        if !compiled.is_ok_and(|status| status.success()) || fs::rename(&draft, &folder).is_err() {
            _ = fs::remove_dir_all(draft);
        }
    }
    folder.exists().then_some(folder)
}

fn cache() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("candor"))
}
