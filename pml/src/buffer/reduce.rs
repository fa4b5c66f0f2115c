//! Predefined operators on a GPU.

#![forbid(unsafe_code)]

use candor_btl::accelerator::{HostKernel, Number, Operator, Rule};

use super::Buffer;
use crate::Result;

impl Buffer {
    /// Sets this buffer to `left op right` by a kernel on its GPU, whatever the layouts and wherever
    /// the inputs are. Gives false, with the buffer as it was, if there is no usable kernel.
    ///
    /// The buffer is an input or apart from both. `on_host` computes the same.
    pub fn reduce_on_device(
        &self,
        (rule, number): (Rule, Number),
        on_host: HostKernel,
        [left, right]: [&Buffer; 2],
    ) -> Result<bool> {
        let Some(device) = self.device() else { return Ok(false) };
        let stand_in = |operand: &Buffer| {
            let is_aligned = operand.dense_start().is_some_and(|it| it % number.size() == 0);
            (!is_aligned || operand.device() != Some(device))
                .then(|| self.temporary(self.len))
                .transpose()
        };
        let (operands, stand_ins) =
            ([left, right, self], [stand_in(left)?, stand_in(right)?, stand_in(self)?]);
        for (stand_in, input) in stand_ins.iter().zip([left, right]) {
            stand_in.iter().try_for_each(|it| it.copy_from(input))?;
        }
        let spans = [0, 1, 2].map(|index| {
            stand_ins[index].as_deref().unwrap_or(operands[index]).span().expect("it has no gaps")
        });
        let is_done = device.reduce(Operator { rule, number, on_host }, spans)?;
        stand_ins[2].iter().filter(|_| is_done).try_for_each(|result| self.copy_from(result))?;
        Ok(is_done)
    }
}
