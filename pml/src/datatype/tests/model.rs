//! The naive model of a datatype, and random datatypes to hold against it.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::datatype::*;

/// Every value with its displacement, every marker, and the bounds that follow from them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    values: Vec<(Primitive, isize)>,
    lower_marks: Vec<isize>,
    upper_marks: Vec<isize>,
    alignment: isize,
    pub lower: isize,
    upper: isize,
}

impl Model {
    pub fn extent(&self) -> isize {
        self.upper - self.lower
    }

    pub fn types(&self) -> Vec<Primitive> {
        self.values.iter().map(|value| value.0).collect()
    }

    /// The offset of each packed byte of `count` elements.
    pub fn bytes(&self, count: usize) -> Vec<isize> {
        let one = || self.values.iter().flat_map(|&(it, at)| at..at + it.size() as isize);
        (0..count as isize).flat_map(|i| one().map(move |at| at + i * self.extent())).collect()
    }

    pub fn of(datatype: &Datatype) -> Self {
        let Some(recipe) = datatype.recipe().filter(|recipe| !recipe.types().is_empty()) else {
            return datatype.primitive().map_or(Self::gather([]), Self::primitive);
        };
        let parts: Vec<Model> = recipe.types().iter().map(Self::of).collect();
        let (old, extent) = (&parts[0], parts[0].extent() as i64);
        let blocks = |blocks: &mut dyn Iterator<Item = (i64, i64)>| {
            Self::gather(blocks.flat_map(|(len, at)| old.block(len, at)))
        };
        let unit = match recipe.combiner() {
            Combiner::Vector | Combiner::Indexed | Combiner::IndexedBlock => extent,
            _ => 1,
        };
        match recipe {
            Recipe::Dup(_) | Recipe::Fortran { .. } => old.clone(),
            Recipe::Contiguous { count, .. } => Self::gather(old.block(*count, 0)),
            Recipe::Vector { count, length, stride, .. }
            | Recipe::Hvector { count, length, stride, .. } => {
                blocks(&mut (0..*count).map(|i| (*length, i * stride * unit)))
            }
            Recipe::Indexed { lengths, displacements, .. }
            | Recipe::Hindexed { lengths, displacements, .. } => {
                blocks(&mut lengths.iter().zip(displacements).map(|(len, at)| (*len, at * unit)))
            }
            Recipe::IndexedBlock { length, displacements, .. }
            | Recipe::HindexedBlock { length, displacements, .. } => {
                blocks(&mut displacements.iter().map(|at| (*length, at * unit)))
            }
            Recipe::Struct { lengths, displacements, .. } => Self::gather(
                (0..parts.len()).flat_map(|i| parts[i].block(lengths[i], displacements[i])),
            ),
            Recipe::Resized { lower_bound, extent, .. } => {
                old.clone().marked(*lower_bound, *extent)
            }
            Recipe::Subarray { windows, order, .. } => {
                let sizes: Vec<i64> = windows.iter().map(|window| window.size).collect();
                old.select(&sizes, *order, |d, i| {
                    (windows[d].start..windows[d].start + windows[d].len).contains(&i)
                })
            }
            Recipe::Darray { rank, spreads, order, .. } => {
                let sizes: Vec<i64> = spreads.iter().map(|spread| spread.size).collect();
                old.select(&sizes, *order, |d, i| {
                    let Spread { size, distribution, block, processes } = spreads[d];
                    let below: i64 = spreads[d + 1..].iter().map(|it| it.processes).product();
                    let block = match distribution {
                        Distribution::None => size,
                        Distribution::Block => block.unwrap_or((size + processes - 1) / processes),
                        Distribution::Cyclic => block.unwrap_or(1),
                    };
                    i / block % processes == rank / below % processes
                })
            }
        }
    }

    fn primitive(primitive: Primitive) -> Self {
        Self {
            values: match primitive.storage() {
                Storage::Nothing => vec![],
                Storage::ValueIndex(value, index) => {
                    vec![(value, 0), (index, value.size().next_multiple_of(index.size()) as isize)]
                }
                _ => vec![(primitive, 0)],
            },
            lower_marks: if primitive == Primitive::Lb { vec![0] } else { vec![] },
            upper_marks: if primitive == Primitive::Ub { vec![0] } else { vec![] },
            alignment: primitive.alignment() as isize,
            lower: 0,
            upper: primitive.extent() as isize,
        }
    }

    fn block(&self, len: i64, at: i64) -> impl Iterator<Item = (&Model, isize)> {
        (0..len as isize).map(move |i| (self, at as isize + i * self.extent()))
    }

    fn gather<'a>(copies: impl IntoIterator<Item = (&'a Model, isize)>) -> Self {
        let (mut whole, mut lowers, mut uppers) = (Self::default(), vec![], vec![]);
        whole.alignment = 1;
        for (part, by) in copies {
            if part.values.len() + part.lower_marks.len() + part.upper_marks.len() > 0 {
                whole.values.extend(part.values.iter().map(|&(it, at)| (it, at + by)));
                whole.lower_marks.extend(part.lower_marks.iter().map(|at| at + by));
                whole.upper_marks.extend(part.upper_marks.iter().map(|at| at + by));
                whole.alignment = whole.alignment.max(part.alignment);
                lowers.push(part.lower + by);
                uppers.push(part.upper + by);
            }
        }
        if whole.values.is_empty() {
            (lowers, uppers) = (vec![], vec![]);
        }
        whole.lower = *whole.lower_marks.iter().min().or(lowers.iter().min()).unwrap_or(&0);
        whole.upper = *whole.upper_marks.iter().max().or(uppers.iter().max()).unwrap_or(&0);
        while whole.upper_marks.is_empty() && whole.extent() % whole.alignment != 0 {
            whole.upper += 1;
        }
        whole
    }

    fn marked(self, lower: i64, extent: i64) -> Self {
        let (lower, upper) = (lower as isize, (lower + extent) as isize);
        Self { lower, upper, lower_marks: vec![lower], upper_marks: vec![upper], ..self }
    }

    /// The cells of an array whose index is `chosen` in every dimension.
    fn select(&self, sizes: &[i64], order: Order, chosen: impl Fn(usize, i64) -> bool) -> Self {
        let cells: i64 = sizes.iter().product();
        let is_chosen = |cell: &i64| {
            (0..sizes.len()).all(|d| {
                let faster = if order == Order::C { &sizes[d + 1..] } else { &sizes[..d] };
                chosen(d, cell / faster.iter().product::<i64>() % sizes[d])
            })
        };
        let copies = (0..cells).filter(is_chosen).map(|cell| (self, cell as isize * self.extent()));
        Self::gather(copies).marked(0, cells * self.extent() as i64)
    }
}

fn window() -> impl Strategy<Value = Window> {
    (0..3i64, 0..3i64, 0..2i64).prop_map(|(start, len, after)| Window {
        size: (start + len + after).max(1),
        len,
        start,
    })
}

fn spread() -> impl Strategy<Value = Spread> {
    let distribution = select(&[Distribution::Block, Distribution::Cyclic, Distribution::None]);
    (1..8i64, distribution, prop::option::of(1..4i64), 1..4i64).prop_map(
        |(size, distribution, block, processes)| {
            let block =
                block.filter(|it| it * processes >= size || distribution != Distribution::Block);
            Spread { size, distribution, block, processes }
        },
    )
}

fn recipes(part: BoxedStrategy<Datatype>) -> impl Strategy<Value = Recipe> {
    let blocks = vec((0..4i64, -6..12i64, -40..90i64, part.clone()), 0..6);
    let arrays = (vec(window(), 1..4), vec(spread(), 1..3), select(&[Order::C, Order::Fortran]));
    let numbers = (prop_oneof![4 => 0..5i64, 1 => 5..24i64], 0..4i64, -4..8i64, -30..70i64);
    (0..12, part, blocks, arrays, numbers).prop_map(|(which, old, blocks, arrays, numbers)| {
        let ((windows, spreads, order), (count, length, stride, bytes)) = (arrays, numbers);
        let lengths = blocks.iter().map(|block| block.0).collect();
        let in_bytes = matches!(which, 5 | 7 | 8);
        let displacements = blocks.iter().map(|it| if in_bytes { it.2 } else { it.1 }).collect();
        let types = blocks.into_iter().map(|block| block.3).collect();
        let processes = spreads.iter().map(|spread| spread.processes).product();
        match which {
            0 => Recipe::Dup(old),
            1 => Recipe::Contiguous { count, old },
            2 => Recipe::Vector { count, length, stride, old },
            3 => Recipe::Hvector { count, length, stride: bytes, old },
            4 => Recipe::Indexed { lengths, displacements, old },
            5 => Recipe::Hindexed { lengths, displacements, old },
            6 => Recipe::IndexedBlock { length, displacements, old },
            7 => Recipe::HindexedBlock { length, displacements, old },
            8 => Recipe::Struct { lengths, displacements, types },
            9 => Recipe::Subarray { windows, order, old },
            10 => Recipe::Darray { processes, rank: count % processes, spreads, order, old },
            _ => Recipe::Resized { lower_bound: stride, extent: bytes, old },
        }
    })
}

/// Committed types of up to three levels, small enough to list.
pub fn datatypes() -> impl Strategy<Value = Datatype> {
    use Primitive::*;
    let leaves = &[Char, Short, Int, Long, Double, Wchar, Complex32, ShortInt, DoubleInt, Lb, Ub];
    let derive = |part: BoxedStrategy<Datatype>| {
        recipes(part).prop_map(|recipe| {
            let made = Datatype::committed(recipe.clone()).unwrap();
            let small = made.size() <= 1000 && made.span(2).len() <= 5000;
            if small { made } else { recipe.types()[0].clone() }
        })
    };
    let leaf = select(leaves).prop_map(Datatype::from).boxed();
    (0..3).fold(leaf, |part, _| prop_oneof![1 => part.clone(), 5 => derive(part)].boxed())
}
