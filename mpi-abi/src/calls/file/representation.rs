//! Data representations that the user registers.

use std::ffi::c_void;
use std::sync::Arc;

use parking_lot::Mutex;
use raw::datatype::{Tally, Unit};
use raw::file::{Converter, Direction, Items, Representation};
use raw::{Datatype, Primitive};

use crate::prelude::*;

static REGISTERED: Mutex<Vec<Representation>> = Mutex::new(Vec::new());

fn find(registered: &[Representation], name: &str) -> Option<Representation> {
    let known = registered.iter().find(|it| it.name() == name).cloned();
    known.or_else(|| Representation::predefined(name))
}

pub(super) fn named(name: &str) -> Result<Representation> {
    find(&REGISTERED.lock(), name).ok_or_else(|| {
        error!(
            UnsupportedDatarep,
            "there is no data representation {name:?}; use \"native\", \"internal\", \
             \"external32\", or one from MPI_Register_datarep"
        )
    })
}

pub fn register_datarep(
    call: &Call,
    datarep: Text,
    read: Callback,
    write: Callback,
    extent: Callback,
    extra_state: usize,
) -> Result<()> {
    let (name, longest) = (datarep.read()?, call.abi.max_datarep_string as usize - 1);
    if !(1..=longest).contains(&name.len()) {
        return Err(error!(Arg, "the name has {} bytes, and must have 1 to {longest}", name.len()));
    }
    let extent = extent.required("dtype_file_extent_fn")?;
    let mut registered = REGISTERED.lock();
    if find(&registered, &name).is_some() {
        return Err(error!(DupDatarep, "there already is a data representation {name:?}"));
    }
    let functions = Functions { name, read, write, extent, extra_state };
    registered.push(Representation::Converted(Arc::new(functions)));
    Ok(())
}

/// The user's. A null conversion copies the bytes as they are.
struct Functions {
    name: String,
    read: Callback,
    write: Callback,
    extent: Callback,
    extra_state: usize,
}

type Extent = unsafe extern "C" fn(usize, *mut isize, usize) -> i32;
/// A count that is an `int` travels in the low half of the same register.
type Conversion = unsafe extern "C" fn(usize, usize, i64, *mut c_void, i64, usize) -> i32;
type FortranExtent = unsafe extern "C" fn(&usize, *mut isize, &usize, &mut i32);
type FortranConversion =
    unsafe extern "C" fn(usize, &usize, &i64, *mut c_void, &i64, &usize, &mut i32);

impl Functions {
    /// Lends `user` a handle of the type, and turns the code that it returns into an error.
    fn call(
        &self,
        what: &str,
        function: Callback,
        datatype: &Datatype,
        user: impl FnOnce(usize) -> i32,
    ) -> Result<()> {
        let handle = DatatypeHandle::of(datatype)?;
        let code = user(function.handle(handle));
        if handle.is_derived()? {
            handle.remove()?;
        }
        if code != 0 {
            return Err(error!(
                Conversion,
                "the {what} function of {:?} returned the error code {code}", self.name
            ));
        }
        Ok(())
    }

    fn copy(
        &self,
        direction: Direction,
        items: &Items,
        native: usize,
        file: &mut [u8],
    ) -> Result<()> {
        if native != file.len() {
            return Err(error!(
                Conversion,
                "{:?} has no conversion function, yet {native} bytes in memory are {} in the file",
                self.name,
                file.len()
            ));
        }
        match direction {
            Direction::Read => items.buffer.write(0, file),
            Direction::Write => items.buffer.read(0, file),
        }
        Ok(())
    }
}

impl Converter for Functions {
    fn name(&self) -> &str {
        &self.name
    }

    fn size_in_file(&self, primitive: Primitive) -> Result<usize> {
        let (Self { extent: function, extra_state, .. }, mut extent, mut code) = (self, 0, 0);
        self.call("extent", *function, &primitive.into(), |datatype| {
            // SAFETY: the user registered a function of this type, in this language.
            unsafe {
                match function.language {
                    Language::C => {
                        code = function.function::<Extent>()(datatype, &mut extent, *extra_state)
                    }
                    Language::Fortran => function.function::<FortranExtent>()(
                        &datatype,
                        &mut extent,
                        extra_state,
                        &mut code,
                    ),
                }
            }
            code
        })?;
        usize::try_from(extent).ok().filter(|&size| size > 0).ok_or_else(|| {
            error!(
                Conversion,
                "{:?} gives {} an extent of {extent} in the file",
                self.name,
                primitive.name()
            )
        })
    }

    fn convert(
        &self,
        direction: Direction,
        items: &Items,
        amount: Tally,
        file: &mut [u8],
    ) -> Result<()> {
        let function = if direction == Direction::Read { self.read } else { self.write };
        if function.is_null() {
            return self.copy(direction, items, amount[Unit::Bytes], file);
        }
        let count = amount[Unit::Values] as i64;
        if !function.large && i32::try_from(count).is_err() {
            return Err(error!(
                ValueTooLarge,
                "the conversion function counts in an int, which cannot hold {count}; \
                 register it with MPI_Register_datarep_c"
            ));
        }
        let (user, file, state, mut code) =
            (items.base, file.as_mut_ptr().cast(), self.extra_state, 0);
        self.call("conversion", function, &items.datatype, |datatype| {
            // SAFETY: as in `size_in_file`; and both buffers hold `count` values.
            unsafe {
                match function.language {
                    Language::C => {
                        code =
                            function.function::<Conversion>()(user, datatype, count, file, 0, state)
                    }
                    Language::Fortran => function.function::<FortranConversion>()(
                        user, &datatype, &count, file, &0, &state, &mut code,
                    ),
                }
            }
            code
        })
    }
}
