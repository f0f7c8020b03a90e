//! What Intel MPI's settings ask of DAT. The rules are those seen in its 2018 series.

/// Under a lower locked-memory limit it declines DAPL before it has loaded any library.
pub const LEAST_LOCKED_BYTES: u64 = 32 << 20;
pub const FABRICS: &str = "I_MPI_FABRICS";
/// Each of these chooses a fabric too. [`FABRICS`] overrides the first, and must agree with the second.
pub const OTHER_FABRIC_SETTINGS: [&str; 2] = ["I_MPI_DEVICE", "I_MPI_FABRICS_LIST"];
/// Holds the value that `datctl run` gave to [`FABRICS`], which gives way to any choice made later.
pub const LAUNCHER_FABRICS: &str = "DAT_RUN_FABRICS";

#[derive(Clone, Debug, PartialEq)]
pub enum Fabric {
    Dapl,
    /// It tries DAPL between hosts, and goes on to the others.
    Unchosen,
    /// This setting rules DAPL out.
    Other(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub fabric: Fabric,
    pub datagrams: bool,
    /// The first must open. Any other is passed over if it is not listed, and ends the job if it does not open.
    pub names: Vec<String>,
    /// The only registry to load. Otherwise it tries DAT 2.0's, and then 1.2's.
    pub library: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

fn is_launchers_fabric_overruled(get: impl Fn(&str) -> Option<String>) -> bool {
    get(LAUNCHER_FABRICS).is_some_and(|given| get(FABRICS) == Some(given))
        && OTHER_FABRIC_SETTINGS.iter().any(|name| get(name).is_some())
}

/// Whether a job script or `mpiexec -genv` chose a fabric after `datctl run` had chosen one.
pub fn launchers_fabric_is_overruled() -> bool {
    is_launchers_fabric_overruled(variable)
}

pub use dat_api::status::rank;

impl Job {
    pub fn from_environment() -> Job {
        Job::read(variable)
    }

    pub fn read(get: impl Fn(&str) -> Option<String>) -> Job {
        let lower = |name: &str| get(name).map(|value| value.to_lowercase());
        let is_on = |name| lower(name).is_some_and(|value| ["1", "on", "yes", "enable"].contains(&value.as_str()));
        let [device, list] = OTHER_FABRIC_SETTINGS;
        let fabrics = lower(FABRICS).filter(|_| !is_launchers_fabric_overruled(&get));
        let (kind, named_by_device) = match get(device).filter(|_| fabrics.is_none()) {
            Some(value) => {
                let (kind, name) = value.split_once(':').unwrap_or((&value, ""));
                (Some(kind.to_lowercase()), Some(name.to_owned()))
            }
            None => (None, None),
        };
        let place_in_list = lower(list).map(|list| list.split(',').position(|fabric| fabric == "dapl"));
        let other = |name: &str| Fabric::Other(format!("{name}={}", get(name).unwrap_or_default()));
        let is_dapl = |fabrics: &str| fabrics.split(':').any(|part| part == "dapl") && !fabrics.ends_with(":shm");
        let fabric = match (fabrics, kind, place_in_list) {
            (Some(fabrics), ..) if !is_dapl(&fabrics) => other(FABRICS),
            (_, Some(kind), _) if kind != "rdma" && kind != "rdssm" => other(device),
            (.., Some(None)) => other(list),
            (Some(_), ..) | (_, Some(_), _) | (.., Some(Some(0))) => Fabric::Dapl,
            (None, None, Some(Some(_))) if lower(list).is_some_and(|list| list.starts_with("tcp")) => other(list),
            (None, None, _) => Fabric::Unchosen,
        };

        // Its Windows build has no such mode.
        let datagrams = cfg!(unix) && (is_on("I_MPI_DAPL_UD") || is_on("I_MPI_DAPL_UD_RDMA_MIXED"));
        let one = |name: Option<String>| name.into_iter().collect::<Vec<_>>();
        let sources = match datagrams {
            true => vec![one(get("I_MPI_DAPL_UD_PROVIDER")), one(named_by_device)],
            false => {
                let list = get("I_MPI_DAPL_PROVIDER_LIST").unwrap_or_default();
                vec![list.split(',').map(String::from).collect(), one(named_by_device), one(get("I_MPI_DAPL_PROVIDER"))]
            }
        };
        let mut sources = sources.into_iter().map(|names| names.into_iter().filter(|name| !name.is_empty()).collect());
        let names = sources.find(|names: &Vec<String>| !names.is_empty()).unwrap_or_default();
        Job { fabric, datagrams, names, library: get("I_MPI_DAT_LIBRARY") }
    }

    /// Whether any setting shows that DAPL is wanted.
    pub fn asks_for_dapl(&self) -> bool {
        let hinted = self.datagrams || !self.names.is_empty() || self.library.is_some();
        self.fabric == Fabric::Dapl || (self.fabric == Fabric::Unchosen && hinted)
    }
}

#[cfg(test)]
pub(crate) fn job(settings: &str) -> Job {
    let pairs: Vec<_> = settings.split_whitespace().filter_map(|pair| pair.split_once('=')).collect();
    Job::read(|name| pairs.iter().find(|pair| name.trim_start_matches("I_MPI_") == pair.0).map(|pair| pair.1.into()))
}

#[test]
fn each_setting_has_the_precedence_that_intel_mpi_gives_it() {
    for (settings, names) in [
        ("DAPL_PROVIDER=a,b", "a,b"),
        ("DAPL_PROVIDER=a DEVICE=rdma:b", "b"),
        ("DAPL_PROVIDER=a DEVICE=rdma:b FABRICS=dapl", "a"),
        ("DAPL_PROVIDER=a DEVICE=rdma:b DAPL_PROVIDER_LIST=,c,d", "c d"),
        ("DAPL_PROVIDER=a DAPL_UD_PROVIDER=b DAPL_UD=true", "a"),
        ("DAPL_PROVIDER=a DAPL_UD=Enable", ""),
        ("DAPL_PROVIDER=a DAPL_UD_PROVIDER=b DAPL_UD_RDMA_MIXED=1", "b"),
        ("DEVICE=rdssm:b FABRICS=shm:dapl DAT_RUN_FABRICS=shm:dapl", "b"),
    ] {
        assert_eq!(job(settings).names.join(" "), names, "{settings}");
    }
    let other = |setting: &str| Fabric::Other(format!("I_MPI_{setting}"));
    for (settings, fabric) in [
        ("", Fabric::Unchosen),
        ("FABRICS=shm:DAPL DEVICE=sock", Fabric::Dapl),
        ("FABRICS=shm:dapl DEVICE=sock DAT_RUN_FABRICS=shm:dapl", other("DEVICE=sock")),
        ("FABRICS=dapl:shm", other("FABRICS=dapl:shm")),
        ("FABRICS=dapl FABRICS_LIST=tcp", other("FABRICS_LIST=tcp")),
        ("FABRICS_LIST=dapl,tcp", Fabric::Dapl),
        ("FABRICS_LIST=ofa,dapl", Fabric::Unchosen),
        ("FABRICS_LIST=tcp,dapl", other("FABRICS_LIST=tcp,dapl")),
    ] {
        assert_eq!(job(settings).fabric, fabric, "{settings}");
    }
}
