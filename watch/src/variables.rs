//! A program's variables, as `candor-stacks` finds them in its symbols and debug information.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use candor_base::codec::wire;

use super::Frame;
use super::reader::Reader;

const TIME_LIMIT: Duration = Duration::from_secs(2);

wire! {
    #[derive(Clone, Debug)]
    pub struct Variable {
        pub name: String,
        pub offset: i64,
        pub size: u64,
        /// No other object that starts here can be longer.
        pub room: u64,
    }
}

impl Variable {
    /// Their offsets are addresses as the file counts them.
    pub fn statics(file: &Path) -> Vec<Self> {
        read(["statics".into(), file.into()])
    }

    /// Those in scope at a call. Their offsets are from the canonical frame address.
    pub fn locals(call: &Frame) -> Vec<Self> {
        read(["locals".into(), call.object.clone().into(), call.address.to_string().into()])
    }
}

fn read(arguments: impl IntoIterator<Item = OsString>) -> Vec<Variable> {
    Reader::start(arguments, Instant::now() + TIME_LIMIT).map_or(Vec::new(), Reader::finish)
}
