//! What stands behind each kind of handle.

/// Implements [`Stored`](crate::handle::Stored): `stored!(Group => raw::Group)`. A closure after a
/// comma makes the objects of predefined handles from their names.
macro_rules! stored {
    ($kind:ident => $object:ty $(, $predefined:expr)?) => {
        impl $crate::handle::Stored for $crate::handle::kind::$kind {
            type Object = $object;

            #[inline]
            fn table() -> &'static $crate::handle::Table<Self> {
                use $crate::handle::{Table, kind};
                static TABLE: Table<kind::$kind> = Table::new();
                &TABLE
            }

            $(fn predefined(name: &str) -> Option<$object> {
                let make: fn(&str) -> Option<$object> = $predefined;
                make(name)
            })?
        }
    };
}

pub mod communicator;
pub mod datatype;
pub mod errhandler;
pub mod file;
pub mod group;
pub mod info;
pub mod message;
pub mod operator;
pub mod request;
pub mod session;
pub mod window;
