//! Kernel modules, device nodes, ports, addresses and the locked-memory limit.

use super::{Facts, Finding};
use crate::output::some_of;
use dat_api::settings;
use dat_conf::node::{Fabric, Interface, Node, Port, attribute, children};
use std::io::ErrorKind;
use std::net::Ipv6Addr;
use std::path::Path;

const VERBS: &str = "/sys/class/infiniband_verbs";

fn missing_module(name: &str, purpose: &str) -> Finding {
    let fix = format!("modprobe {name}, and list it in /etc/modules-load.d; in a container, do that on the host");
    Finding::fault(format!("the kernel module {name} is not loaded, and {purpose}"), fix)
}

/// A fault unless this process can open /dev/infiniband/`name`, which `sysfs` describes.
fn device_node(name: &str, sysfs: &Path) -> Option<Finding> {
    let path = format!("/dev/infiniband/{name}");
    let error = std::fs::OpenOptions::new().read(true).write(true).open(&path).err()?;
    let numbers = attribute(&sysfs.join("dev")).unwrap_or_default().replace(':', " ");
    Some(match error.kind() {
        ErrorKind::NotFound => Finding::fault(
            format!("the device node {path} is missing"),
            format!("udevadm trigger, or mknod -m 666 {path} c {numbers}; give a container --device=/dev/infiniband"),
        ),
        _ => Finding::fault(
            format!("cannot open {path}: {error}"),
            format!("chmod a+rw {path}, as rdma-core's udev rules do"),
        ),
    })
}

/// What stops any program from using `device`.
pub fn verbs_fault(device: &str) -> Option<Finding> {
    let folder = Path::new(VERBS);
    if !folder.exists() {
        return Some(missing_module("ib_uverbs", "programs reach RDMA devices through it"));
    }
    let serves = |name: &String| attribute(&folder.join(name).join("ibdev")).as_deref() == Some(device);
    match children(folder).into_iter().find(serves) {
        Some(name) => device_node(&name, &folder.join(&name)),
        None => {
            Some(Finding::fault(format!("{device} has no verbs interface"), "reload its driver; dmesg may say why"))
        }
    }
}

/// What stops librdmacm, and so cma.
pub fn connection_manager_fault() -> Option<Finding> {
    let sysfs = Path::new("/sys/class/misc/rdma_cm");
    if sysfs.exists() { device_node("rdma_cm", sysfs) } else { Some(missing_module("rdma_ucm", "cma needs it")) }
}

pub fn port_fault(port: &Port) -> Option<Finding> {
    let fix = match (port.state.as_str(), port.fabric, port.interfaces.first()) {
        _ if port.is_active() => return None,
        ("INIT" | "ARMED", Fabric::InfiniBand, _) => "start a subnet manager on the fabric, such as opensm".into(),
        (_, Fabric::Roce | Fabric::Iwarp, Some(interface)) => {
            format!("ip link set {interface} up, and check the cable")
        }
        _ => "check the cable and the switch port; a cloud machine's fabric service may still be starting".into(),
    };
    Some(Finding::fault(format!("{} port {} is {}", port.device, port.number, port.state), fix))
}

pub fn interface_fault(interface: &Interface) -> Option<Finding> {
    let name = &interface.name;
    let [raise, address] = match cfg!(windows) {
        true => ["enable it", "give it an address"].map(|step| format!("{step} under Network Connections")),
        false => [format!("ip link set {name} up"), format!("ip address add ADDRESS/PREFIX dev {name}")],
    };
    if !interface.up {
        return Some(Finding::fault(format!("the interface {name} is down"), raise + ", and check the cable"));
    }
    interface.addresses.is_empty().then(|| Finding::fault(format!("the interface {name} has no IP address"), address))
}

pub fn partition_fault(port: &Port) -> Option<Finding> {
    let wanted = format!("{:#06x}", settings::IB_PKEY.check(&settings::IB_PKEY.text()?).ok()?.filter(|&key| key != 0)?);
    let keys = partition_keys(port);
    let text = format!("{} port {} lacks the P_Key {wanted}; it has {}", port.device, port.number, keys.join(", "));
    (!keys.contains(&wanted)).then(|| Finding::fault(text, "set DAPL_IB_PKEY to one of those, or unset it"))
}

fn partition_keys(port: &Port) -> Vec<String> {
    port.table("pkeys").into_iter().map(|(_, key)| key).collect()
}

fn port_details(port: &Port) -> String {
    let read = |name: &str| attribute(&port.folder().join(name)).unwrap_or_default();
    let mut text = format!("{} port {} is {}: {}, {}", port.device, port.number, port.state, port.fabric, read("rate"));
    if port.fabric == Fabric::InfiniBand {
        text += &format!(", LID {}", read("lid"));
    }
    text += &format!(", P_Keys [{}], interfaces [{}]", some_of(&partition_keys(port), 8), some_of(&port.interfaces, 8));
    for (index, gid) in port.table("gids").into_iter().take(8) {
        let short = gid.parse::<Ipv6Addr>().map_or(gid, |gid| gid.to_string());
        text += format!("\nGID {index}: {short} {}", read(&format!("gid_attrs/types/{index}"))).trim_end();
    }
    text
}

/// An adapter that the bus shows, though the RDMA stack does not.
fn driverless_adapter() -> Option<String> {
    let bus = Path::new("/sys/bus/pci/devices");
    children(bus).into_iter().find(|slot| {
        let starts = |file, prefix| attribute(&bus.join(slot).join(file)).is_some_and(|text| text.starts_with(prefix));
        starts("class", "0x0207")
            || starts("class", "0x0c06")
            || (starts("vendor", "0x15b3") && starts("class", "0x02"))
    })
}

pub fn devices(node: &Node, facts: &mut Facts) -> Vec<Finding> {
    if cfg!(windows) {
        return vec![Finding::note("there is no provider for RDMA adapters on Windows; soft needs none")];
    }
    if node.ports.is_empty() {
        return vec![match driverless_adapter() {
            Some(slot) => Finding::fault(
                format!("PCI slot {slot} holds an RDMA adapter, but its kernel module is not loaded"),
                format!("modprobe its RDMA driver, such as mlx5_ib; lspci -ks {slot} names the hardware"),
            ),
            None => Finding::note("there is no RDMA device, or its kernel module is not loaded; soft needs none"),
        }];
    }
    let mut findings: Vec<Finding> = node.ports.iter().filter_map(|port| verbs_fault(&port.device)).collect();
    findings.dedup_by(|a, b| a.text == b.text);
    findings.extend(connection_manager_fault());
    if findings.is_empty() {
        findings.push(Finding::ok("ib_uverbs and rdma_ucm are loaded, and the nodes in /dev/infiniband open"));
    }
    for port in &node.ports {
        let summary = format!("{}, {}, P_Keys [{}]", port.state, port.fabric, partition_keys(port).join(", "));
        facts.insert(format!("port {} {}", port.device, port.number), summary);
        findings.push(port_fault(port).unwrap_or_else(|| Finding::ok(port_details(port))));
        findings.extend(partition_fault(port));
    }
    findings
}

pub fn addresses(node: &Node) -> Vec<Finding> {
    let describe = |interface: &Interface| match interface_fault(interface) {
        None => {
            let addresses: Vec<String> = interface.addresses.iter().map(ToString::to_string).collect();
            Some(Finding::ok(format!("{}: {}", interface.name, some_of(&addresses, 4))))
        }
        fault => fault
            .filter(|_| node.ports.iter().any(|port| port.is_active() && port.interfaces.contains(&interface.name))),
    };
    node.interfaces.iter().filter_map(describe).collect()
}
