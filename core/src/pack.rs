//! `MPI_Pack` and `MPI_Unpack`: data to and from a string of bytes that the user holds.

use std::ops::Range;

use candor_pml::datatype::{Unit, external32};
use candor_pml::{Buffer, Datatype, Result, error};

/// The form of packed data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// The values' own bytes, with no header: what a message holds.
    Native,
    External32,
}

impl Packing {
    pub fn named(name: &str) -> Result<Self> {
        if name.trim().eq_ignore_ascii_case("external32") {
            return Ok(Self::External32);
        }
        Err(error!(UnsupportedDatarep, "data can be packed as \"external32\", but not as {name:?}"))
    }

    /// The room that this many packed bytes of `datatype` take.
    pub fn size(self, datatype: &Datatype, bytes: usize) -> usize {
        match self {
            Self::Native => bytes,
            Self::External32 => datatype.tally(Unit::Bytes, bytes)[Unit::External32],
        }
    }

    /// Stores `data` at `position` in the dense buffer `packed`, and returns the next position.
    #[inline(always)]
    pub fn pack(
        self,
        data: &Buffer,
        datatype: &Datatype,
        packed: &Buffer,
        position: i64,
    ) -> Result<usize> {
        let place = place(self.size(datatype, data.len()), packed, position)?;
        let (mut target, len) = (packed.slice(place.clone()), place.len());
        if self == Self::Native || len == 0 {
            target.copy_from(data)?;
        } else if let Some(out) = target.bytes_mut(0..len) {
            external32::encode(datatype, data, 0..data.len(), out)?;
        } else {
            let mut out = vec![0; len];
            external32::encode(datatype, data, 0..data.len(), &mut out)?;
            target.write(0, &out)?;
        }
        Ok(place.end)
    }

    /// The inverse of [`pack`](Self::pack).
    #[inline(always)]
    pub fn unpack(
        self,
        data: &Buffer,
        datatype: &Datatype,
        packed: &Buffer,
        position: i64,
    ) -> Result<usize> {
        let place = place(self.size(datatype, data.len()), packed, position)?;
        let source = packed.slice(place.clone());
        match (self, candor_btl::Body::as_slice(&source)) {
            (Self::External32, Some(bytes)) => {
                external32::decode(datatype, data, 0..data.len(), bytes)?;
            }
            (Self::External32, None) => {
                let mut bytes = Vec::new();
                source.append_to(&mut bytes)?;
                external32::decode(datatype, data, 0..data.len(), &bytes)?;
            }
            (Self::Native, _) => data.copy_from(&source)?,
        }
        Ok(place.end)
    }
}

#[inline(always)]
fn place(len: usize, packed: &Buffer, position: i64) -> Result<Range<usize>> {
    let start = usize::try_from(position)
        .map_err(|_| error!(Arg, "the position, {position}, is negative; start with 0"))?;
    if len > packed.len().saturating_sub(start) || start > packed.len() {
        return Err(error!(
            Truncate,
            "{len} bytes from position {start} on do not fit the packed buffer's size of {}; \
             MPI_Pack_size tells how much room data takes",
            packed.len()
        ));
    }
    Ok(start..start + len)
}
