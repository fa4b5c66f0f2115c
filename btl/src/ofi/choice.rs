//! Whether libfabric is worth loading, and which provider and domain a process takes.

#![forbid(unsafe_code)]

use std::path::Path;

use super::info::{self, Offer, as_guest};
use super::{Config, ffi};
use crate::fabric::{Absence, pci};
use crate::tcp::interfaces;

/// Hardware that verbs serves badly or not at all: its name, its kernel driver, and its providers.
const HARDWARE: [(&str, &str, &[&str]); 3] = [
    ("EFA", "efa", &["efa"]),
    ("Slingshot", "cxi", &["cxi"]),
    ("Omni-Path", "hfi1", &["opx", "psm2"]),
];
/// After those, where any provider will do. The empty name leaves the choice to libfabric.
const OTHERS: [&str; 3] = ["verbs", "tcp", ""];
const WITHIN_A_HOST: [&str; 2] = ["shm", "sm2"];

/// The names and providers of such hardware that sysfs shows below `classes`.
fn hardware(classes: &Path) -> Vec<(&'static str, &'static [&'static str])> {
    let entries = |class| classes.join(class).read_dir().into_iter().flatten().flatten();
    let driver = |device: std::fs::DirEntry| device.path().join("device/driver").read_link().ok();
    let drivers: Vec<_> = entries("infiniband").filter_map(driver).collect();
    let is_present = |name| {
        drivers.iter().any(|it| it.ends_with(name))
            || name == "cxi" && entries(name).next().is_some()
    };
    let present = HARDWARE.into_iter().filter(|&(_, driver, _)| is_present(driver));
    present.map(|(name, _, providers)| (name, providers)).collect()
}

/// The domains of the first provider that has any. It loads libfabric only if that is worth it.
pub fn find(config: &Config) -> Result<Vec<Offer>, Absence> {
    let hardware = hardware(Path::new("/sys/class"));
    let mut names: Vec<_> = config.providers.iter().map(String::as_str).collect();
    if names.is_empty() {
        names.extend(hardware.iter().flat_map(|(_, providers)| *providers));
        names.extend(OTHERS.into_iter().filter(|_| config.takes_any));
    }
    if names.is_empty() {
        return Err(String::from("the host has no EFA, Slingshot or Omni-Path adapter").into());
    }
    as_guest(config.hooks, || search(config, &names)).map_err(|why| {
        let idle = hardware.first().map(|(name, _)| format!("the host has {name}, but "));
        Absence { why: idle.unwrap_or_default() + &why, is_mistake: true }
    })
}

fn search(config: &Config, names: &[&str]) -> Result<Vec<Offer>, String> {
    let library = ffi::library()?;
    let of_gpus = config.wants_gpus.is_some_and(|has_driver| has_driver());
    let with_gpus = of_gpus.then_some(ffi::MSG | ffi::RMA | ffi::HMEM);
    for &name in names {
        for caps in with_gpus.into_iter().chain([ffi::MSG | ffi::RMA, ffi::MSG]) {
            let mut offers = info::offers(library, Some(name).filter(|it| !it.is_empty()), caps);
            // That one has no messages longer than a packet. Software would copy a GPU's memory with
            // calls that wait for the program's streams.
            offers.retain(|it| {
                it.fabric != "efa-direct" && !(it.is_software() && caps & ffi::HMEM != 0)
            });
            offers.retain(|it| !WITHIN_A_HOST.contains(&it.core()));
            if let Some(first) = offers.first().map(|it| it.provider.clone()) {
                offers.retain(|it| it.provider == first);
                return allowed(offers, config);
            }
        }
    }
    let mut present: Vec<_> =
        info::offers(library, None, ffi::MSG).iter().map(|it| it.provider.clone()).collect();
    present.sort();
    present.dedup();
    let wanted =
        if names.contains(&"") { String::new() } else { format!(" {}", names.join(" or ")) };
    let filter =
        std::env::var("FI_PROVIDER").map(|it| format!(", with FI_PROVIDER set to \"{it}\""));
    Err(format!(
        "libfabric {} has no usable provider{wanted} (it has {}{}); `fi_info` with FI_LOG_LEVEL=info says why",
        library.release,
        if present.is_empty() { "none".into() } else { present.join(", ") },
        filter.unwrap_or_default()
    ))
}

/// Those that the settings and the launcher allow, each once.
fn allowed(mut offers: Vec<Offer>, config: &Config) -> Result<Vec<Offer>, String> {
    let mut domains: Vec<_> = offers.iter().map(|it| it.domain.clone()).collect();
    domains.dedup();
    let (provider, domains) = (offers[0].provider.clone(), domains.join(", "));
    let mut rule = format!("btl_ofi_if_include=\"{}\"", config.include.join(","));
    offers.retain(|it| config.include.is_empty() || config.include.contains(&it.domain));
    if offers.first().is_some_and(Offer::is_software) && config.include.is_empty() {
        // The one address that TCP itself likes best.
        let all = interfaces::list().map_err(|why| why.to_string())?;
        let mut addresses = interfaces::choose(&all, &config.tcp)?;
        addresses.sort_by_key(|it| it.is_loopback() != config.tcp.loopback_only);
        let best = addresses
            .iter()
            .find_map(|&it| offers.iter().position(|offer| offer.ip_address == Some(it)));
        offers = best.map(|index| offers.swap_remove(index)).into_iter().collect();
        rule = "btl_tcp_if_include and btl_tcp_if_exclude".into();
    }
    let variable = |name| std::env::var(name).ok().filter(|_| provider == "cxi");
    if let [Some(devices), Some(services), Some(networks)] =
        ["SLINGSHOT_DEVICES", "SLINGSHOT_SVC_IDS", "SLINGSHOT_VNIS"].map(variable)
    {
        let key = |offer: &Offer| slingshot_key(&offer.domain, [&devices, &services, &networks]);
        offers.retain_mut(|offer| key(offer).map(|key| offer.set_auth_key(&key)).is_some());
        rule += &format!(
            " and has a key in SLINGSHOT_DEVICES=\"{devices}\", SLINGSHOT_SVC_IDS=\"{services}\" and SLINGSHOT_VNIS=\"{networks}\""
        );
    }
    let mut seen = Vec::new();
    offers
        .retain(|it| (!seen.contains(&it.domain)).then(|| seen.push(it.domain.clone())).is_some());
    if offers.is_empty() {
        return Err(format!("none of the domains of {provider} ({domains}) passes {rule}"));
    }
    Ok(offers)
}

/// A `struct cxi_auth_key`: the service that the launcher has set up on this device, and the job's
/// first virtual network.
fn slingshot_key(device: &str, [devices, services, networks]: [&str; 3]) -> Option<[u8; 8]> {
    let index = devices.split(',').position(|it| it.trim() == device)?;
    let [a, b, c, d] = services.split(',').nth(index)?.trim().parse::<u32>().ok()?.to_ne_bytes();
    let [e, f] = networks.split(',').next()?.trim().parse::<u16>().ok()?.to_ne_bytes();
    Some([a, b, c, d, e, f, 0, 0])
}

/// The nearest to the GPU or else the CPUs. Ranks take turns among those that are equally near.
pub fn nearest<'a>(offers: &'a [Offer], rank: u32, gpu: Option<&str>) -> &'a Offer {
    let distance = |offer: &Offer| offer.on_bus().map(|it| pci::distance(&it, gpu));
    let least = offers.iter().map(distance).min();
    let equals: Vec<_> = offers.iter().filter(|it| Some(distance(it)) == least).collect();
    equals[rank as usize % equals.len()]
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_hardware_that_needs_libfabric_leads_to_it() {
        let root = std::env::temp_dir().join(format!("candor-classes-{}", std::process::id()));
        let plug_in = |device: &str, driver: &str| {
            let folder = root.join(device).join("device");
            fs::create_dir_all(&folder).unwrap();
            std::os::unix::fs::symlink(format!("../drivers/{driver}"), folder.join("driver"))
                .unwrap();
            Vec::from_iter(hardware(&root).into_iter().map(|(name, _)| name))
        };
        assert!(plug_in("infiniband/mlx5_0", "mlx5_core").is_empty());
        assert_eq!(plug_in("infiniband/rdmap16s27", "efa"), ["EFA"]);
        assert_eq!(plug_in("infiniband/hfi1_0", "hfi1"), ["EFA", "Omni-Path"]);
        assert_eq!(plug_in("cxi/cxi0", "cxi_ss1"), ["EFA", "Slingshot", "Omni-Path"]);
        fs::remove_dir_all(&root).unwrap();
    }
}
