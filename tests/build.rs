//! Makes a test of each C program in `c/`.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=c");
    let mut tests = Vec::new();
    for entry in fs::read_dir("c")? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        if let Some((name, "c" | "cpp")) = file.rsplit_once('.') {
            let name = name.replace('-', "_");
            tests.push(format!("#[test]\nfn r#{name}() {{ passes_everywhere({file:?}) }}\n"));
        }
    }
    tests.sort();
    let folder = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&folder).join("c_programs.rs"), tests.concat())
}
