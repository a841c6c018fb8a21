//! Answers a question about every request of a pattern, by trying one of each kind that the rules can tell apart.

use std::collections::{BTreeSet, HashSet, VecDeque};

use crate::ir::{Network, RequestRule};
use crate::limits;
use crate::network::{
    Case, Destination, HostSet, HttpRequest, Methods, PathPattern, Pattern, Progress, RequestPath, RequestSet,
};

/// Tried in turn, for a method that no rule names. The last is one that no rule can name.
const OTHER_METHODS: [&str; 6] = ["GET", "POST", "PUT", "DELETE", "PATCH", "ANY-OTHER"];

#[derive(Debug, thiserror::Error)]
#[error("the rules on requests are too many or too intricate to compare")]
pub struct TooIntricate;

/// All its searches together take a bounded number of steps.
pub struct RequestSearch<'a> {
    networks: &'a [&'a Network],
    steps: usize,
}

/// A rule on the host that is being searched.
struct Candidate<'a> {
    rule: &'a RequestRule,
    network: usize,
    is_cap: bool,
}

/// A request, and the hosts that its destination stands for.
pub struct Example {
    pub hosts: Pattern,
    pub request: HttpRequest,
}

impl std::fmt::Display for Example {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}{}", self.request.method, self.hosts, self.request.path)
    }
}

impl<'a> RequestSearch<'a> {
    pub fn new(networks: &'a [&'a Network]) -> Self {
        Self { networks, steps: limits::REQUEST_SEARCH_STEPS }
    }

    /// A request of the pattern that `is_wanted`, which may ask only the networks of this search.
    pub fn find(
        &mut self,
        hosts: &Pattern,
        set: &RequestSet,
        is_wanted: impl Fn(&HttpRequest) -> bool,
    ) -> Result<Option<Example>, TooIntricate> {
        let cost: usize = self.networks.iter().map(|network| network.host_rules().count()).sum();
        self.spend(cost)?;
        for hosts in self.parts(hosts)? {
            let destination = hosts.witness();
            let on_host = self.rules_on(&destination);
            for method in methods(&set.methods, &on_host) {
                let rules: Vec<_> = on_host.iter().filter(|it| it.rule.set.methods.contains(method)).collect();
                for path in self.paths(&set.path, &rules)? {
                    self.spend(cost + path.len() * on_host.len())?;
                    let (destination, path) = (destination.clone(), RequestPath::from_decoded(path));
                    let request = HttpRequest { destination, method: method.into(), path };
                    if is_wanted(&request) {
                        return Ok(Some(Example { hosts, request }));
                    }
                }
            }
        }
        Ok(None)
    }

    fn spend(&mut self, steps: usize) -> Result<(), TooIntricate> {
        self.steps = self.steps.checked_sub(steps).ok_or(TooIntricate)?;
        Ok(())
    }

    /// Sets of hosts either nest or are apart, so a part has the hosts of one rule and the port of one.
    fn parts(&mut self, whole: &Pattern) -> Result<Vec<Pattern>, TooIntricate> {
        let rules = self.networks.iter().flat_map(|network| network.host_rules());
        let cuts = rules.filter_map(|rule| rule.pattern.intersect(whole)).chain([whole.clone()]);
        let (hosts, ports): (BTreeSet<HostSet>, BTreeSet<_>) = cuts.map(|cut| (cut.hosts, cut.port)).unzip();
        self.spend(hosts.len() * ports.len())?;
        // A part with a port comes first, as it makes the better example.
        let on_each = |hosts: HostSet| ports.iter().rev().map(move |&port| Pattern { hosts: hosts.clone(), port });
        Ok(hosts.into_iter().flat_map(on_each).collect())
    }

    fn rules_on(&self, destination: &Destination) -> Vec<Candidate<'a>> {
        let rules = self.networks.iter().enumerate().flat_map(|(index, network)| {
            let candidate = move |is_cap| move |rule| Candidate { rule, network: index, is_cap };
            network.requests.iter().map(candidate(false)).chain(network.deny_requests.iter().map(candidate(true)))
        });
        rules.filter(|it| it.rule.host.pattern.covers(destination)).collect()
    }

    /// For each combination of the rules that a path of `wanted` can match, a shortest such path.
    fn paths(&mut self, wanted: &PathPattern, rules: &[&Candidate<'_>]) -> Result<Vec<Vec<u8>>, TooIntricate> {
        let case = |it: &Candidate<'_>| if it.is_cap { Case::Ignored } else { Case::Exact };
        let patterns: Vec<_> =
            [(wanted, Case::Exact)].into_iter().chain(rules.iter().map(|it| (&it.rule.set.path, case(it)))).collect();
        let step = |state: &[Progress], byte| -> Vec<_> {
            let stepped = patterns.iter().zip(state).map(|((pattern, case), at)| pattern.step(at, byte, *case));
            let mut next: Vec<_> = stepped.collect();
            next.get_mut(1..).into_iter().for_each(|of_rules| drop_outranked(rules, of_rules));
            next
        };
        let start: Vec<_> = patterns.iter().map(|(pattern, _)| pattern.start()).collect();
        let mut pending = VecDeque::from([(b"/".to_vec(), step(&start, b'/'))]);
        let (mut seen, mut combinations, mut found) = (HashSet::new(), HashSet::new(), Vec::new());
        while let Some((path, state)) = pending.pop_front() {
            let ends_in_slash = path.ends_with(b"/");
            let matches: Vec<_> = patterns.iter().zip(&state).map(|((pattern, _), at)| pattern.accepts(at)).collect();
            if (!ends_in_slash || path.len() == 1) && matches.first() == Some(&true) && combinations.insert(matches) {
                found.push(path.clone());
            }
            let named = patterns.iter().zip(&state).flat_map(|((pattern, _), at)| pattern.next_bytes(at));
            let named: BTreeSet<_> = named.flat_map(|it| [it.to_ascii_lowercase(), it.to_ascii_uppercase()]).collect();
            let other = (b'x'..=b'z').chain(b'0'..=u8::MAX).find(|byte| !named.contains(byte));
            let bytes = other.into_iter().chain(named.into_iter().rev()).chain([b'/']);
            for byte in bytes.filter(|byte| *byte != b'/' || !ends_in_slash) {
                self.spend(8 * patterns.len() + path.len())?;
                let next = step(&state, byte);
                if next.first().is_some_and(Progress::is_alive) && seen.insert((byte == b'/', next.clone())) {
                    pending.push_back(([path.as_slice(), &[byte]].concat(), next));
                }
            }
        }
        Ok(found)
    }
}

/// Once a cap covers the path however it goes on, the other rules of its network tell nothing apart.
fn drop_outranked(rules: &[&Candidate<'_>], state: &mut [Progress]) {
    for (index, cap) in rules.iter().enumerate().filter(|(_, it)| it.is_cap) {
        let Some(end) = state.get(index).and_then(|at| cap.rule.set.path.open_end(at)) else { continue };
        for (other, (rule, at)) in rules.iter().zip(&mut *state).enumerate() {
            if rule.network == cap.network {
                *at = if other == index { end.clone() } else { Progress::default() };
            }
        }
    }
}

fn methods<'a>(wanted: &'a Methods, rules: &[Candidate<'a>]) -> Vec<&'a str> {
    if *wanted != Methods::Any {
        return wanted.listed().collect();
    }
    let named: BTreeSet<_> = rules.iter().flat_map(|it| it.rule.set.methods.listed()).collect();
    let other = OTHER_METHODS.into_iter().find(|method| !named.contains(method));
    named.into_iter().chain(other).collect()
}
