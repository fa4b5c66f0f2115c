//! Which fast fabric a process uses, if any.

use std::io;

use candor_base::sys::{complain, host_name};

use super::{Any, Kind, Network};
use crate::fabric::{Absence, Fabric, is_first_to_speak};
use crate::ofi::{self, Ofi};
use crate::verbs::{self, Verbs};
use crate::{Peer, ProcessId};

/// Those that the user allows.
#[derive(Clone)]
pub struct Fabrics {
    pub verbs: Option<verbs::Config>,
    pub ofi: Option<ofi::Config>,
}

impl Fabrics {
    /// `None` where there is none, which on most hosts is not worth a word.
    ///
    /// Libfabric comes first, since it is tried only for hardware that verbs serves badly or not at
    /// all, or at the user's wish.
    fn open(self, me: ProcessId) -> io::Result<Option<(Kind, Box<dyn Fabric>)>> {
        if let Some(config) = self.ofi {
            let (is_demanded, verbose) =
                (config.is_demanded && self.verbs.is_none(), config.verbose);
            match Ofi::new(me, config) {
                Ok(ofi) => return Ok(Some((Kind::Ofi, Box::new(ofi)))),
                Err(absence) => excuse(me, "libfabric", absence, (is_demanded, verbose))?,
            }
        }
        let Some(config) = self.verbs else { return Ok(None) };
        let urgency = (config.is_demanded, config.verbose);
        match Verbs::new(me, config) {
            Ok(verbs) => Ok(Some((Kind::Verbs, Box::new(verbs)))),
            Err(absence) => excuse(me, "RDMA", absence, urgency).map(|()| None),
        }
    }
}

fn excuse(
    me: ProcessId,
    what: &str,
    absence: Absence,
    (is_demanded, verbose): (bool, bool),
) -> io::Result<()> {
    let news = format!("{what} is not used on {}: {}", host_name(), absence.why);
    if is_demanded {
        let remedy = format!("The `btl` setting rules out `tcp`; add it to go on without {what}");
        return Err(io::Error::other(format!("{news}. {remedy}")));
    }
    if (absence.is_mistake || verbose) && is_first_to_speak(me.job, what) {
        complain(&if absence.is_mistake { format!("warning: {news}") } else { news });
    }
    Ok(())
}

impl Network {
    /// A job on one host has no use for a fabric until it meets another. This then comes before its
    /// first address for strangers, so that both ends of every pair know the same of each other.
    pub(super) fn open_fabric(&mut self) -> io::Result<()> {
        let Some(fabrics) = self.unopened_fabrics.clone() else { return Ok(()) };
        if let Some((kind, mut fabric)) = fabrics.open(self.me)? {
            for (peer, &id) in (0..).map(Peer).zip(&self.ids) {
                fabric.introduce(peer, id, &self.host, false);
            }
            fabric.set_watcher(self.watcher.clone());
            self.add(kind, Any::Fabric(fabric));
            self.fabric = Some(kind);
        }
        self.unopened_fabrics = None;
        Ok(())
    }

    pub(super) fn fabric_mut(&mut self) -> Option<&mut dyn Fabric> {
        let Some(Any::Fabric(it)) = &mut self.transports[self.fabric? as usize] else {
            return None;
        };
        Some(&mut **it)
    }
}
