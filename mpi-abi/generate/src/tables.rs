//! Writes the constants as Rust.

use crate::Abi;
use crate::constants::{self, Constant, Type};

/// The struct `Constants`, and its value for each ABI.
pub fn constants() -> String {
    let scalars: Vec<_> =
        constants::all().into_iter().filter(|c| !matches!(c.of, Type::Handle(_))).collect();
    let field = |constant: &Constant| constant.short_name().to_lowercase();
    let mut text =
        "/// An ABI's constants: `MPI_PROC_NULL` is `proc_null`.\npub struct Constants {\n"
            .to_owned();
    for constant in &scalars {
        let rust_type = match constant.of {
            Type::Offset => "i64",
            Type::Pointer(_) => "isize",
            _ => "i32",
        };
        text += &format!("    pub {}: {rust_type},\n", field(constant));
    }
    text += "    /// Each error class's name and number.\n    pub classes: &'static [(&'static str, i32)],\n}\n";
    for &abi in Abi::ALL {
        text += &format!("pub const {}: Constants = Constants {{\n", abi.name().to_uppercase());
        for constant in &scalars {
            text += &format!("    {}: {},\n", field(constant), constant.value(abi));
        }
        let is_class = |c: &&Constant| c.name.contains("_ERR_") && c.name != "MPI_ERR_LASTCODE";
        let classes = scalars.iter().filter(is_class).map(|c| (c.name, c.value(abi)));
        text += &format!("    classes: &{:?},\n}};\n", classes.collect::<Vec<_>>());
        let integer = |(_, it): (_, Constant)| (it.value(Abi::Standard), it.value(abi) as i32);
        let integers: Vec<_> = constants::handles().map(integer).collect();
        let name = abi.name().to_uppercase();
        text += &format!(
            "#[allow(dead_code)] pub const {name}_INTEGERS: &[(usize, i32)] = &{integers:?};\n"
        );
    }
    text
}

/// A constant for each predefined handle, and the list of them all.
pub fn predefined_handles() -> String {
    let mut text = String::new();
    let mut list = Vec::new();
    for (kind, constant) in constants::handles() {
        let (name, value) = (constant.short_name(), constant.value(Abi::Standard));
        let name = name.strip_prefix(&format!("{}_", kind.to_uppercase())).unwrap_or(name);
        let name = name.strip_prefix('2').map_or(name.to_owned(), |rest| format!("TWO_{rest}"));
        text += &format!(
            "impl Handle<kind::{kind}> {{ pub const {name}: Self = Self::from_id({value}); }}\n"
        );
        list.push(format!(
            "Predefined {{ id: {value}, kind: \"MPI_{kind}\", null: kind::{kind}::NULL_ID, name: {:?} }}",
            constant.name
        ));
    }
    text + &format!("pub static PREDEFINED: &[Predefined] = &[\n{}\n];\n", list.join(",\n"))
}
