//! Writes an ABI's exported symbols. Each one only passes its arguments on to the entry.

use crate::Abi;
use crate::entries::{raw_result, raw_type};
use crate::function::{self, Function, Kind, Parameter};

pub fn exports(abi: Abi) -> String {
    let mut text = format!("use candor_abi::{{Pointer, abi::{}::ABI, entry}};\n", abi.name());
    for function in function::all() {
        for (name, large) in function.forms() {
            for prefix in ["MPI_", "PMPI_"] {
                text += &export(&function, &format!("{prefix}{name}"), large);
            }
        }
    }
    text
}

fn export(function: &Function, symbol: &str, large: bool) -> String {
    let declare = |p: &Parameter| format!("{}: {}", p.name, c_type(p, large));
    let pass = |p: &Parameter| format!(", {} as _", p.name);
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C\" fn {symbol}({}) -> {} {{ \
         unsafe {{ entry::{}(&ABI, {large}{}) }} }}\n",
        function.parameters.iter().map(declare).collect::<Vec<_>>().join(", "),
        raw_result(function),
        function.entry(),
        function.parameters.iter().map(pass).collect::<String>(),
    )
}

fn c_type(parameter: &Parameter, large: bool) -> &'static str {
    match (parameter.kind, raw_type(parameter)) {
        (Kind::Wide("int", _), "i64") if !large => "i32",
        (_, raw) => raw,
    }
}
