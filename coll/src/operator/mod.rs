//! Reduction operators. They work on packed bytes, so algorithms never see a datatype.

#![expect(unsafe_code)]

mod device;
mod half;
mod kernels;
mod loops;
mod representation;
#[cfg(test)]
mod tests;
mod user;

use std::sync::Arc;

use candor_pml::{Buffer, Datatype, Error, Primitive, Result, error};

pub use kernels::Kernel;
pub use user::UserOperator;
pub(crate) use user::WHOLE_VECTOR;

use self::representation::representation;
use crate::device::is_operand;
use crate::overlap::{overlap, same_place};
use crate::scratch::Scratch;

named_enum! {
    /// A predefined operator.
    pub enum Predefined {
        Max "MPI_MAX",
        Min "MPI_MIN",
        Sum "MPI_SUM",
        Product "MPI_PROD",
        LogicalAnd "MPI_LAND",
        LogicalOr "MPI_LOR",
        LogicalXor "MPI_LXOR",
        BitwiseAnd "MPI_BAND",
        BitwiseOr "MPI_BOR",
        BitwiseXor "MPI_BXOR",
        MaxLocation "MPI_MAXLOC",
        MinLocation "MPI_MINLOC",
        Replace "MPI_REPLACE",
        NoOp "MPI_NO_OP",
    }
}

impl Predefined {
    /// The operator's function for a type, if it applies to that type. `Replace` keeps the right
    /// operand and `NoOp` the left, so a one-sided call passes its target on the left.
    #[inline]
    pub fn kernel(self, primitive: Primitive) -> Option<Kernel> {
        kernels::KERNELS[self as usize][primitive as usize]
    }

    /// Whether only one-sided calls may use it.
    #[inline]
    pub fn is_one_sided(self) -> bool {
        matches!(self, Self::Replace | Self::NoOp)
    }

    /// The error for using this operator on a datatype that has no [`kernel`](Self::kernel).
    #[cold]
    pub fn refuse(self, datatype: &Datatype) -> Error {
        use Predefined::*;
        let takes = match self {
            Max | Min => "integers and floating-point numbers",
            Sum | Product => "integers, floating-point and complex numbers",
            LogicalAnd | LogicalOr | LogicalXor => "integers and logical values",
            BitwiseAnd | BitwiseOr | BitwiseXor => "integers and bytes",
            MaxLocation | MinLocation => "pairs of a value and an index, such as MPI_DOUBLE_INT",
            Replace | NoOp => "data that is all of one predefined type",
        };
        error!(Op, "{} does not apply to {datatype}: it takes {takes}", self.name())
    }
}

#[derive(Clone)]
pub enum Operator {
    Predefined(Predefined),
    User(UserOperator),
}

#[derive(Clone)]
#[repr(usize)]
enum Method {
    Kernel(Predefined, Primitive, Kernel),
    User(Arc<(UserOperator, Datatype)>),
}

/// An operator together with a datatype that it applies to.
#[derive(Clone)]
pub struct Reduction {
    method: Method,
    element: usize,
}

impl Reduction {
    #[inline]
    pub fn new(operator: Operator, datatype: &Datatype) -> Result<Self> {
        match operator {
            Operator::Predefined(operator) => Self::predefined(operator, datatype),
            Operator::User(operator) => Ok(Self::user(operator, datatype)),
        }
    }

    #[inline(always)]
    pub fn predefined(operator: Predefined, datatype: &Datatype) -> Result<Self> {
        if operator.is_one_sided() {
            return Err(error!(Op, "{} is only for one-sided calls", operator.name()));
        }
        let primitive = datatype.primitive().ok_or_else(|| operator.refuse(datatype))?;
        let kernel = operator.kernel(primitive).ok_or_else(|| operator.refuse(datatype))?;
        Ok(Self { method: Method::Kernel(operator, primitive, kernel), element: primitive.size() })
    }

    pub fn user(operator: UserOperator, datatype: &Datatype) -> Self {
        let method = Method::User(Arc::new((operator, datatype.clone())));
        Self { method, element: datatype.size().max(1) }
    }

    /// A sum of words that algorithms treat like the real one, but that touches no memory. With it a
    /// simulator can time long vectors on thousands of ranks.
    pub fn simulated() -> Self {
        let method = Method::Kernel(Predefined::Sum, Primitive::Uint64, |_, _, _, _| {});
        Self { method, element: size_of::<u64>() }
    }

    /// What [`new`](Self::new) would make it from.
    pub fn parts(&self) -> (Operator, Datatype) {
        match &self.method {
            &Method::Kernel(operator, of, _) => (Operator::Predefined(operator), of.into()),
            Method::User(user) => (Operator::User(user.0.clone()), user.1.clone()),
        }
    }

    /// The packed bytes that must stay together when data is cut up.
    #[inline]
    pub fn element(&self) -> usize {
        self.element
    }

    #[inline]
    pub fn is_commutative(&self) -> bool {
        match &self.method {
            Method::Kernel(..) => true,
            Method::User(user) => user.0.commutative,
        }
    }

    /// Ranks for which this differs would compute garbage together.
    #[inline]
    pub(crate) fn representation(&self) -> u8 {
        match &self.method {
            &Method::Kernel(operator, of, _) => representation(Some(operator), of),
            Method::User(user) => user.1.primitive().map_or(0, |of| representation(None, of)),
        }
    }

    /// The operator and its function, unless the program defined it.
    #[inline]
    pub(crate) fn as_predefined(&self) -> Option<(Predefined, Kernel)> {
        match self.method {
            Method::Kernel(operator, _, kernel) => Some((operator, kernel)),
            Method::User(_) => None,
        }
    }

    /// Leaves `left op right` in `right`, as `MPI_Reduce_local` does.
    pub fn combine_into(&self, left: &Buffer, right: &Buffer) -> Result<()> {
        let (mut left_room, mut right_room) = (Scratch::new(), Scratch::new());
        let usable = is_operand(left) && !overlap(left, right);
        let left = if usable { left.clone() } else { left_room.copy_of(left)? };
        if is_operand(right) {
            return self.combine(&left, right, right);
        }
        let packed = right_room.copy_of(right)?;
        self.combine(&left, &packed, &packed)?;
        right.copy_from(&packed)
    }

    /// [`combine`](Self::combine), with `theirs` on the left if they come first.
    #[inline(always)]
    pub(crate) fn combine_in_order(
        &self,
        come_first: bool,
        theirs: &Buffer,
        ours: &Buffer,
        out: &Buffer,
    ) -> Result<()> {
        let (left, right) = if come_first { (theirs, ours) } else { (ours, theirs) };
        self.combine(left, right, out)
    }

    /// Sets `out` to `left op right`. All are dense, and `out` is an input or apart from both.
    #[inline(always)]
    pub(crate) fn combine(&self, left: &Buffer, right: &Buffer, out: &Buffer) -> Result<()> {
        assert!(left.len() == out.len() && right.len() == out.len());
        debug_assert!([left, right].iter().all(|it| same_place(it, out) || !overlap(it, out)));
        if let (Method::Kernel(.., kernel), Some(left), Some(right), Some(start)) =
            (&self.method, left.contiguous(), right.contiguous(), out.contiguous())
        {
            // SAFETY: buffers are valid by their constructors' contract, and of one length.
            unsafe { kernel(left, right, start, out.len()) };
            return Ok(());
        }
        self.combine_otherwise([left.clone(), right.clone(), out.clone()])
    }

    /// It takes copies, so that the usual call can keep its buffers in registers.
    #[inline(never)]
    fn combine_otherwise(&self, [left, right, out]: [Buffer; 3]) -> Result<()> {
        match &self.method {
            Method::Kernel(operator, of, _) => {
                operator.combine_anywhere(*of, [&left, &right, &out])
            }
            Method::User(user) => user.0.combine(&user.1, &left, &right, &out),
        }
    }
}

#[inline]
pub(crate) fn start_of(operand: &Buffer) -> *mut u8 {
    operand.contiguous().expect("operands are packed before an algorithm sees them")
}
