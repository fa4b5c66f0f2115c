//! GPUs, and what on the PCIe bus keeps an adapter from reaching their memory.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::survey::{Survey, text};

const ACS_CAPABILITY: u32 = 0xd;
/// The bits of ACS's control word that send peer-to-peer requests and completions upstream.
const ACS_REDIRECTS: u32 = 0b1100;

pub fn list_gpus(survey: &mut Survey) {
    let gpus: Vec<_> = devices("/sys/bus/pci/devices", "").filter_map(describe_gpu).collect();
    if gpus.is_empty() {
        survey.note("GPU", "none".into());
    }
    gpus.iter().for_each(|(_, name)| survey.note("GPU", name.clone()));

    let ends = gpus.iter().map(|(path, _)| path.clone());
    let ends: Vec<_> = ends.chain(devices("/sys/class/infiniband", "device")).collect();
    let is_bridge = |path: &&Path| property(path, "class").starts_with("0x0604");
    let bridges: BTreeSet<_> =
        ends.iter().flat_map(|end| end.ancestors()).filter(is_bridge).collect();
    let (mut redirecting, mut is_known) = (Vec::new(), true);
    for bridge in &bridges {
        match redirects(&fs::read(bridge.join("config")).unwrap_or_default()) {
            Some(true) => redirecting.push(address(bridge)),
            Some(false) => {}
            None => is_known = false,
        }
    }
    let state = match &redirecting[..] {
        [] if bridges.is_empty() => "no PCIe bridge is above a GPU or an RDMA adapter".into(),
        [] if is_known => "off above all GPUs and RDMA adapters".into(),
        [] => "unknown; only root may read it".into(),
        some => format!("on at {}", some.join(", ")),
    };
    survey.note("ACS", state);

    let translates = ends.iter().any(|end| property(end, "iommu_group/type").starts_with("DMA"));
    survey.note("IOMMU", if translates { "translating" } else { "off or passing through" }.into());
    if survey.has_rdma && !gpus.is_empty() && !redirecting.is_empty() {
        survey.faults.push(format!(
            "PCIe ACS is on at {}, which slows or blocks RDMA to GPU memory; outside a virtual \
             machine, turn it off in the firmware or with `setpci -s ADDRESS ECAP_ACS+6.w=0`",
            redirecting.join(", ")
        ));
    }
    if survey.has_rdma && !gpus.is_empty() && translates {
        let fault = "the IOMMU translates addresses, which can block RDMA to GPU memory; boot with iommu=pt";
        survey.faults.push(fault.into());
    }
}

/// The real paths, which show the bridges above, of `link` in each entry of a folder.
fn devices(folder: &str, link: &'static str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let paths = entries.filter_map(|entry| entry.path().join(link).canonicalize().ok());
    paths.collect::<BTreeSet<_>>().into_iter()
}

fn property(device: &Path, name: &str) -> String {
    text(&device.join(name).to_string_lossy())
}

fn address(device: &Path) -> String {
    device.file_name().unwrap_or_default().to_string_lossy().into()
}

fn describe_gpu(device: PathBuf) -> Option<(PathBuf, String)> {
    let class = property(&device, "class");
    let maker = match property(&device, "vendor").as_str() {
        _ if !class.starts_with("0x03") && !class.starts_with("0x12") => return None,
        "0x10de" => "NVIDIA",
        "0x1002" => "AMD",
        _ => return None,
    };
    let address = address(&device);
    let details = text(&format!("/proc/driver/nvidia/gpus/{address}/information"));
    let model =
        details.lines().find_map(|line| line.strip_prefix("Model:")).unwrap_or(maker).trim();
    let driver = fs::read_link(device.join("driver")).map(|driver| self::address(&driver));
    let name = format!("{address}: {model}, driver {}", driver.unwrap_or("none".into()));
    Some((device, name))
}

/// Reads a bridge's configuration space. `None` if it is cut short, as it is for ordinary users.
fn redirects(config: &[u8]) -> Option<bool> {
    let word = |at: usize| Some(u32::from_le_bytes(*config.get(at..)?.first_chunk()?));
    // The extended capabilities are a list after the first 256 bytes, if there are any.
    word(252)?;
    let mut at = 256;
    for _ in 0..config.len() / 4 {
        let Some(header) = word(at).filter(|_| at >= 256) else { break };
        if header & 0xffff == ACS_CAPABILITY {
            return Some(word(at + 4)? >> 16 & ACS_REDIRECTS != 0);
        }
        at = (header >> 20) as usize & !3;
    }
    Some(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acs_is_found_along_the_list_of_capabilities() {
        let config = |words: &[(usize, u32)]| {
            let mut config = vec![0; 4096];
            words
                .iter()
                .for_each(|&(at, it)| config[at..at + 4].copy_from_slice(&it.to_le_bytes()));
            config
        };
        let with_control = |control: u32| {
            config(&[(0x100, 0x1481_0001), (0x148, 0x0001_000d), (0x14c, control << 16 | 0x1f)])
        };
        assert_eq!(redirects(&with_control(0x1d)), Some(true));
        assert_eq!(redirects(&with_control(0)), Some(false));
        assert_eq!(redirects(&with_control(0x1d)[..64]), None);
        assert_eq!(redirects(&config(&[(0x100, 0x1001_0001)])), Some(false), "a loop");
    }
}
