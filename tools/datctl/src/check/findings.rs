//! Naming the odd node or link, in a sentence each.

use super::results::{Examination, Grade, Links, Outcome, Pair};
use crate::output::{counted, some_of};
use serde::Serialize;
use std::collections::BTreeMap;

/// Further links are only counted.
const MOST_LINKS: usize = 20;

#[derive(Serialize)]
pub struct Finding {
    kind: &'static str,
    nodes: Vec<String>,
    pub text: String,
}

/// One finding for the nodes that have each cause.
fn by_cause(nodes: &[Examination], kind: &'static str, cause: impl Fn(&Examination) -> Option<String>) -> Vec<Finding> {
    let mut groups: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for node in nodes {
        if let Some(cause) = cause(node) {
            groups.entry(cause).or_default().push(node.name.clone());
        }
    }
    groups
        .into_iter()
        .map(|(cause, nodes)| Finding { kind, text: format!("{}: {cause}", some_of(&nodes, 4)), nodes })
        .collect()
}

fn differences(nodes: &[Examination]) -> Vec<Finding> {
    let reports: Vec<_> =
        nodes.iter().filter(|it| !it.facts.is_empty()).map(|it| (it.name.clone(), &it.facts)).collect();
    let mut odd: BTreeMap<Vec<String>, Vec<String>> = BTreeMap::new();
    for (topic, values) in crate::diff::compare(&reports) {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
        let usual = values[0].0;
        let others = some_of(&values[0].1, 1);
        for (value, nodes) in values.drain(1..) {
            odd.entry(nodes).or_default().push(format!("{topic} is {value} (on {others}: {usual})"));
        }
    }
    let describe = |(nodes, topics): (Vec<String>, Vec<String>)| {
        let text = format!("{}: the set-up differs: {}", some_of(&nodes, 4), some_of(&topics, 3));
        Finding { kind: "differs", nodes, text }
    };
    odd.into_iter().map(describe).collect()
}

fn symptom(links: &Links, outcome: &Outcome) -> String {
    match (outcome, links.usual) {
        (Ok(it), Some(usual)) if links.grade(outcome) == Grade::Slow => {
            format!("is slow: {:.1} MB/s, where {:.0} is usual", it.megabytes_per_second, usual.megabytes_per_second)
        }
        (Ok(it), Some(usual)) => {
            format!("is slow to answer: {:.0} us, where {:.1} is usual", it.latency_us, usual.latency_us)
        }
        (outcome, _) => format!("fails: {}", outcome.as_ref().err().map_or("", String::as_str)),
    }
}

/// A node is blamed for its links if most of them are bad, and at least two.
fn bad_links(nodes: &[Examination], links: &Links) -> Vec<Finding> {
    let mut worse_way: BTreeMap<Pair, (&Pair, &Outcome)> = BTreeMap::new();
    for (link @ &(from, to), outcome) in &links.outcomes {
        let known = worse_way.entry((from.min(to), from.max(to))).or_insert((link, outcome));
        *known = std::cmp::max_by_key((link, outcome), *known, |it| links.grade(it.1));
    }
    let mut all = vec![0; nodes.len()];
    let mut bad = vec![0; nodes.len()];
    for &(one, other) in worse_way.keys() {
        all[one] += 1;
        all[other] += 1;
    }
    let count = worse_way.len();
    let mut findings = Vec::new();
    worse_way.retain(|_, (_, outcome)| links.grade(outcome) != Grade::Usual);
    for &(one, other) in worse_way.keys() {
        bad[one] += 1;
        bad[other] += 1;
    }
    if let Some((_, outcome)) = worse_way.values().next().filter(|_| count > 1 && worse_way.len() == count) {
        return vec![Finding {
            kind: "link",
            nodes: Vec::new(),
            text: format!("Every link {}", symptom(links, outcome)),
        }];
    }
    while let Some(node) =
        (0..nodes.len()).filter(|it| bad[*it] >= 2 && 2 * bad[*it] > all[*it]).max_by_key(|it| bad[*it])
    {
        let name = &nodes[node].name;
        let share = format!("{} of its {}", bad[node], counted(all[node], "link"));
        let own: Vec<_> = worse_way.extract_if(.., |pair, _| pair.0 == node || pair.1 == node).collect();
        for &((one, other), _) in own.iter() {
            bad[one] -= 1;
            bad[other] -= 1;
        }
        let text = format!("{name}, on {share}, {}", symptom(links, own[0].1.1));
        findings.push(Finding { kind: "node", nodes: vec![name.clone()], text });
    }
    for &(&(from, to), outcome) in worse_way.values().take(MOST_LINKS) {
        let ends = [from, to].map(|index| nodes[index].name.clone());
        let is_mutual = links.outcomes.get(&(to, from)).is_some_and(|back| links.grade(back) == links.grade(outcome));
        let way = if is_mutual {
            format!("between {} and {}", ends[0], ends[1])
        } else {
            format!("from {} to {}", ends[0], ends[1])
        };
        findings.push(Finding {
            kind: "link",
            nodes: ends.into(),
            text: format!("The link {way} {}", symptom(links, outcome)),
        });
    }
    if let more @ 1.. = worse_way.len().saturating_sub(MOST_LINKS) {
        findings.push(Finding {
            kind: "link",
            nodes: Vec::new(),
            text: format!("Further bad links: {more}; --json lists all"),
        });
    }
    findings
}

pub fn of(nodes: &[Examination], links: &Links) -> Vec<Finding> {
    let lost = by_cause(nodes, "unreachable", |node| node.lost.clone());
    let faults = by_cause(nodes, "fault", |node| node.fault.clone());
    [lost, faults, differences(nodes), bad_links(nodes, links)].into_iter().flatten().collect()
}

#[test]
fn a_node_is_blamed_for_most_of_its_links_and_a_link_for_itself() {
    let texts = |count: usize, is_slow: fn(usize, usize) -> bool| {
        let nodes: Vec<_> = (0..count).map(|it| Examination { name: format!("n{it}"), ..Default::default() }).collect();
        let mut links = Links::default();
        for (from, to) in (0..count * count).map(|it| (it / count, it % count)).filter(|(from, to)| from != to) {
            let megabytes_per_second = if is_slow(from, to) { 10.0 } else { 100.0 };
            links.add((from, to), Ok(crate::ping::end::Figures { latency_us: 1.0, megabytes_per_second }));
        }
        links.settle_usual(50);
        of(&nodes, &links)
            .into_iter()
            .map(|it| it.text.replace(" is slow: 10.0 MB/s, where 100 is usual", ""))
            .collect::<Vec<_>>()
    };
    assert_eq!(texts(5, |_, _| false), [""; 0]);
    assert_eq!(texts(3, |from, to| from == 1 || to == 1), ["n1, on 2 of its 2 links,"]);
    assert_eq!(texts(2, |from, _| from == 1), ["The link from n1 to n0"]);
    assert_eq!(
        texts(6, |from, to| to == 2 || from * to == 20),
        ["n2, on 5 of its 5 links,", "The link between n4 and n5"]
    );
}
