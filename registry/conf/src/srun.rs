//! Where the ranks of an Intel MPI job are, if Slurm's `srun` has started them itself.

use crate::variables::Variables;

pub const PMI_LIBRARY: &str = "I_MPI_PMI_LIBRARY";

pub struct Task {
    pub rank: u32,
    pub size: u32,
    local_rank: u32,
    local_size: usize,
}

impl Task {
    pub fn read(variables: &Variables) -> Option<Self> {
        // Hydra's ranks inherit the variables of the tasks that are its proxies.
        if variables.has("MPI_LOCALNRANKS") || !(variables.has(PMI_LIBRARY) || variables.has("PMI_FD")) {
            return None;
        }
        Some(Self {
            rank: variables.number("SLURM_PROCID")?,
            size: variables.number("SLURM_STEP_NUM_TASKS")?,
            local_rank: variables.number("SLURM_LOCALID")?,
            local_size: variables.text("SLURM_GTIDS")?.split(',').count(),
        })
    }
}

/// With a task's place under the names that Hydra has for it, which are those that the rules know.
pub fn as_under_hydra(mut variables: Variables) -> Variables {
    if let Some(task) = Task::read(&variables) {
        variables.set("PMI_RANK", Some(&task.rank.to_string()));
        variables.set("PMI_SIZE", Some(&task.size.to_string()));
        variables.set("MPI_LOCALRANKID", Some(&task.local_rank.to_string()));
        variables.set("MPI_LOCALNRANKS", Some(&task.local_size.to_string()));
        let processors = variables.get("SLURM_CPUS_ON_NODE").map(String::from);
        variables.set("I_MPI_INFO_LCPU", processors.as_deref());
    }
    variables
}

/// The first rank of each node, from a list of their counts such as `64(x3),20`. It is `None` for a distribution other
/// than Slurm's block and cyclic ones.
pub fn first_ranks(variables: &Variables) -> Option<Vec<u32>> {
    let size = variables.number("SLURM_STEP_NUM_TASKS")?;
    let is_cyclic = match variables.text("SLURM_DISTRIBUTION").unwrap_or("block").split([':', ',']).next()? {
        "block" | "*" => false,
        "cyclic" => true,
        _ => return None,
    };
    let mut ranks = Vec::new();
    let mut next = 0u32;
    for group in variables.text("SLURM_STEP_TASKS_PER_NODE")?.split(',') {
        let (tasks, nodes) = group.strip_suffix(')').and_then(|it| it.split_once("(x")).unwrap_or((group, "1"));
        let tasks = tasks.parse().ok().filter(|tasks| *tasks > 0)?;
        for _ in 0..nodes.parse::<u32>().ok()? {
            ranks.push((next < size).then_some(next)?);
            next = next.saturating_add(if is_cyclic { 1 } else { tasks });
        }
    }
    Some(ranks)
}

#[test]
fn a_steps_layout_gives_the_first_rank_of_each_node() {
    let of =
        |more: &str| first_ranks(&Variables::of(&format!("SLURM_STEP_NUM_TASKS=212 SLURM_STEP_TASKS_PER_NODE={more}")));
    assert_eq!(of("64(x3),20").unwrap(), [0, 64, 128, 192]);
    assert_eq!(of("12,100(x2) SLURM_DISTRIBUTION=block:cyclic").unwrap(), [0, 12, 112]);
    assert_eq!(of("53(x4) SLURM_DISTRIBUTION=cyclic").unwrap(), [0, 1, 2, 3]);
    assert_eq!(
        ["53(x4) SLURM_DISTRIBUTION=plane", "0(x4000000000)", "1(x4000000000)", "x"].map(of),
        [const { None }; 4]
    );
}

#[test]
fn only_a_rank_that_srun_has_started_takes_its_place_from_slurm() {
    let task = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=5 SLURM_LOCALID=1 SLURM_GTIDS=2,3 SLURM_CPUS_ON_NODE=6";
    let place = |more: &str| {
        let variables = as_under_hydra(Variables::of(&format!("{task} {more}")));
        ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"].map(|name| variables.number(name))
    };
    assert_eq!(place("~PMI_LIBRARY=libpmi.so"), [3, 5, 1, 2].map(Some));
    assert_eq!(place("PMI_FD=9"), [3, 5, 1, 2].map(Some));
    assert_eq!(place("PMI_FD=9 PMI_RANK=7 PMI_SIZE=8 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1"), [7, 8, 0, 1].map(Some));
    assert_eq!(place(""), [None; 4]);
    assert_eq!(as_under_hydra(Variables::of(&format!("{task} PMI_FD=9"))).number("I_MPI_INFO_LCPU"), Some(6));
}
