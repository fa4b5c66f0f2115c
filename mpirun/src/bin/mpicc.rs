//! `mpicc`, and through links to it the wrappers for the other languages.

fn main() -> std::process::ExitCode {
    candor_mpirun::wrapper::main()
}
