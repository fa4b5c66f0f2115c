//! The 16-bit floats. Arithmetic goes through `f32`, which is wide enough that rounding twice
//! gives the correctly rounded result. The conversions have no branches that stop vectorisation.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

/// IEEE 754's binary16.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Float16(u16);

/// The upper half of an `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Bfloat16(u16);

const INFINITY: u32 = 0x7f80_0000;

/// Drops the lowest `bits` bits, rounding to the nearest and ties to even.
#[inline(always)]
fn round_off(number: u32, bits: u32) -> u32 {
    number.wrapping_add((1 << (bits - 1)) - 1 + (number >> bits & 1)) >> bits
}

impl Float16 {
    /// The difference between the two exponent biases, in the place of `f32`'s exponent.
    const REBIAS: u32 = (127 - 15) << 23;
    const SMALLEST: f32 = 1.0 / (1 << 24) as f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, magnitude) = (u32::from(self.0 & 0x8000) << 16, u32::from(self.0 & 0x7fff));
        let wide = if magnitude < 0x0400 {
            (magnitude as i32 as f32 * Self::SMALLEST).to_bits()
        } else if magnitude < 0x7c00 {
            (magnitude << 13) + Self::REBIAS
        } else {
            magnitude << 13 | INFINITY
        };
        f32::from_bits(sign | wide)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        let (sign, magnitude) = (wide.to_bits() >> 16 & 0x8000, wide.abs().to_bits());
        let narrow = if magnitude > INFINITY {
            0x7e00
        } else if magnitude < Self::REBIAS + (1 << 23) {
            // Floats just above one half are SMALLEST apart, so this addition does the rounding.
            (wide.abs() + 0.5).to_bits() - 0.5f32.to_bits()
        } else {
            round_off(magnitude - Self::REBIAS, 13).min(0x7c00)
        };
        Self((sign | narrow) as u16)
    }
}

impl Bfloat16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        Self(if wide.is_nan() { 0x7fc0 } else { round_off(wide.to_bits(), 16) as u16 })
    }
}

macro_rules! through_f32 {
    ($($half:ty),*) => {$(
        through_f32!($half: Add add +, Sub sub -, Mul mul *);

        impl PartialEq for $half {
            #[inline(always)]
            fn eq(&self, other: &Self) -> bool {
                self.widen() == other.widen()
            }
        }

        impl PartialOrd for $half {
            #[inline(always)]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.widen().partial_cmp(&other.widen())
            }
        }
    )*};
    ($half:ty: $($operation:ident $method:ident $sign:tt),*) => {$(
        impl $operation for $half {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::narrow(self.widen() $sign other.widen())
            }
        }
    )*};
}

through_f32!(Float16, Bfloat16);

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks every finite value, and the rounding on both sides of the tie with its successor.
    fn check_rounding(infinity: u16, widen: fn(u16) -> f32, narrow: fn(f32) -> u16) {
        for bits in 0..infinity - 1 {
            let (low, high) = (widen(bits), widen(bits + 1));
            let tie = low + (high - low) / 2.0;
            assert!(low < high);
            assert_eq!((narrow(low), narrow(-low)), (bits, bits | 0x8000));
            assert_eq!(narrow(tie.next_down()), bits);
            assert_eq!(narrow(tie), bits + bits % 2);
            assert_eq!(narrow(tie.next_up()), bits + 1);
        }
        assert_eq!(widen(infinity), f32::INFINITY);
        assert_eq!((narrow(f32::MAX), narrow(f32::INFINITY)), (infinity, infinity));
        assert!(widen(narrow(f32::NAN)).is_nan());
    }

    #[test]
    fn float16_rounds_to_nearest_even() {
        check_rounding(0x7c00, |bits| Float16(bits).widen(), |wide| Float16::narrow(wide).0);
        let known = [0x0001, 0x3c00, 0xc100, 0x7bff].map(|bits| Float16(bits).widen());
        assert_eq!(known, [2f32.powi(-24), 1.0, -2.5, 65504.0]);
        assert_eq!([65519.0, 65520.0].map(|wide| Float16::narrow(wide).0), [0x7bff, 0x7c00]);
    }

    #[test]
    fn bfloat16_rounds_to_nearest_even() {
        check_rounding(0x7f80, |bits| Bfloat16(bits).widen(), |wide| Bfloat16::narrow(wide).0);
        assert_eq!(Bfloat16(0x3f80).widen(), 1.0);
    }
}
