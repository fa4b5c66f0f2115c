//! The environment in which programs built for another MPI load Candor's libraries instead.
//!
//! `lib/candor` holds a link for each library name that such programs ask for. Putting it on
//! `LD_LIBRARY_PATH` is enough unless a `DT_RPATH`, a full path or a script overrules that, so
//! there is also an auditor, `mpi-abi/redirect`. That is left out where it is plainly not needed,
//! because it leaves libraries such as the sanitizers too little thread-local storage.

mod elf;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const AUDITOR: &str = "libcandor_redirect.so";
/// With an auditor, glibc sizes static thread-local storage before it knows the libraries' needs.
/// This is room for an allocator such as jemalloc, and still fits the smallest thread stacks.
const TLS_TUNABLE: &str = "glibc.rtld.optional_static_tls=4096";

/// The folder of links in the installation that this executable belongs to.
pub fn folder() -> Result<PathBuf, String> {
    let executable = std::env::current_exe().map_err(|error| error.to_string())?;
    let folder = executable.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib/candor");
    if !folder.join(AUDITOR).exists() {
        return Err(format!("{} is missing; run make install", folder.join(AUDITOR).display()));
    }
    if folder.as_os_str().as_bytes().iter().any(|byte| b":;".contains(byte)) {
        return Err(format!("the loader cannot use {}, which has a : or ;", folder.display()));
    }
    Ok(folder)
}

/// The variables to set, given their `current` values, for one `program` or for any.
pub fn variables(
    folder: &Path,
    program: Option<&Path>,
    current: impl Fn(&str) -> Option<OsString>,
) -> Vec<(&'static str, OsString)> {
    let prepend =
        |name, first: &OsStr| (name, prepended(first, &current(name).unwrap_or_default()));
    let mut variables = vec![prepend("LD_LIBRARY_PATH", folder.as_os_str())];
    if !program.is_some_and(|program| follows_library_path(program, folder)) {
        variables.push(prepend("LD_AUDIT", folder.join(AUDITOR).as_os_str()));
        // The last mention of a tunable counts, so the user's own stays in force.
        variables.push(prepend("GLIBC_TUNABLES", TLS_TUNABLE.as_ref()));
    }
    variables
}

/// Puts an item at the head of a list, and drops it from the rest, as jobs may nest.
fn prepended(first: &OsStr, list: &OsStr) -> OsString {
    let items = list.as_bytes().split(|&byte| byte == b':').filter(|_| !list.is_empty());
    let others = items.filter(|&item| item != first.as_bytes());
    let all: Vec<&[u8]> = [first.as_bytes()].into_iter().chain(others).collect();
    OsStr::from_bytes(&all.join(&b':')).to_owned()
}

/// Whether the program itself needs an MPI library that we have, and has no `DT_RPATH`.
fn follows_library_path(program: &Path, folder: &Path) -> bool {
    let is_ours = |name: &String| name.starts_with("libmpi") && folder.join(name).exists();
    elf::Dynamic::of(program).is_some_and(|it| !it.has_rpath && it.needed.iter().any(is_ours))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_keep_the_users_items_and_do_not_grow() {
        for (list, expected) in [("", "/a"), ("/b", "/a:/b"), ("/b:/a::/c", "/a:/b::/c")] {
            assert_eq!(prepended("/a".as_ref(), list.as_ref()), expected);
        }
    }

    #[test]
    fn a_program_without_mpi_gets_the_auditor() {
        let this_test = std::env::current_exe().unwrap();
        assert!(elf::Dynamic::of(&this_test).unwrap().needed.contains(&"libc.so.6".to_owned()));
        for program in [this_test.as_path(), Path::new("/dev/null")] {
            let variables = variables(Path::new("/p"), Some(program), |_| None);
            assert!(variables.contains(&("LD_AUDIT", "/p/libcandor_redirect.so".into())));
        }
    }
}
