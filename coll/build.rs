//! Compiles the reduction kernels for the floating-point types that Rust lacks.

fn main() {
    const SOURCE: &str = "src/operator/wide.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    // A fused multiply-add would round complex products differently on different processors.
    cc::Build::new().file(SOURCE).flag("-ffp-contract=off").compile("candor_wide");
}
