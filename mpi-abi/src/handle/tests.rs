use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{FIRST_INDEX, PREDEFINED};
use crate::abi::{Translation, mpich, openmpi, standard};
use crate::prelude::*;

/// A kind with a table of its own, so that tests do not disturb each other.
macro_rules! test_kind {
    ($name:ident like $model:ident) => {
        enum $name {}

        impl Kind for $name {
            const NAME: &'static str = kind::$model::NAME;
            const NOUN: &'static str = kind::$model::NOUN;
            const CLASS: Class = kind::$model::CLASS;
            const NULL_ID: u64 = kind::$model::NULL_ID;
            const MARK: u32 = kind::$model::MARK;
        }

        impl Stored for $name {
            type Object = u32;

            fn table() -> &'static Table<Self> {
                static TABLE: Table<$name> = Table::new();
                &TABLE
            }
        }
    };
}

/// Open MPI's objects, at made-up addresses.
static OBJECTS: Translation = {
    let (mut list, mut id) = ([(0, std::ptr::null()); FIRST_INDEX as usize], 0);
    while id < list.len() {
        list[id] = (id, std::ptr::without_provenance(0x40_0000 + 256 * id));
        id += 1;
    }
    Translation::of_addresses(&list)
};
static OPEN_MPI: Abi = openmpi::abi(&OBJECTS);
static ABIS: [&Abi; 3] = [&standard::ABI, &mpich::ABI, &OPEN_MPI];

#[track_caller]
fn assert_survives_every_abi<K: Kind>(handle: Handle<K>) {
    for abi in ABIS {
        assert!(abi.decode(abi.encode(handle)) == handle, "{handle} {}", abi.title);
        assert!(abi.from_integer(abi.to_integer(handle)) == handle, "{handle} {}", abi.title);
    }
}

#[test]
fn predefined_handles_survive_every_abi() {
    fn all<K: Kind>() {
        let of_kind = PREDEFINED.iter().filter(|it| it.kind == K::NAME);
        of_kind.for_each(|it| assert_survives_every_abi(Handle::<K>::from_id(it.id)));
    }
    use kind::*;
    all::<Comm>();
    all::<Datatype>();
    all::<Errhandler>();
    all::<File>();
    all::<Message>();
    all::<Op>();
    all::<Request>();
}

#[test]
fn a_full_table_refuses_more_until_one_is_freed() {
    test_kind!(Plenty like Comm);
    let last = (0..Table::<Plenty>::CAPACITY)
        .fold(None, |_, n| Some(Handle::<Plenty>::insert(n).unwrap()));
    assert_eq!(Handle::<Plenty>::insert(0).err().map(|error| error.class()), Some(Class::NoMem));
    assert_survives_every_abi(last.unwrap());
    assert_eq!(last.unwrap().remove(), Ok(Table::<Plenty>::CAPACITY - 1));
    assert!(Handle::<Plenty>::insert(0).is_ok());
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_table_acts_like_a_map(steps in prop::collection::vec(any::<Option<u32>>(), 0..60), garbage: usize) {
        test_kind!(Modelled like Request);
        let (mut model, mut freed) = (HashMap::new(), Vec::new());
        for step in steps {
            if let Some(object) = step {
                let handle = Handle::<Modelled>::insert(object).unwrap();
                assert_survives_every_abi(handle);
                prop_assert_eq!(model.insert(handle.id(), object), None);
            } else if let Some(&id) = model.keys().min() {
                prop_assert_eq!(Handle::<Modelled>::from_id(id).remove().ok(), model.remove(&id));
                freed.push(id);
            }
        }
        for id in freed {
            prop_assert!(Handle::<Modelled>::from_id(id).get().unwrap_err().sentence().contains("freed"));
        }
        for abi in ABIS {
            prop_assert!(abi.decode::<Modelled>(garbage).get().is_err());
        }
        for (id, object) in model {
            prop_assert_eq!(Handle::<Modelled>::from_id(id).remove(), Ok(object));
        }
    }
}
