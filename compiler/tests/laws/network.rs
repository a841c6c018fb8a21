//! The laws of host lists, checked on every destination that the generated rules can tell apart.

use proptest::prelude::*;
use proptest::sample::select;
use sbxc_compiler::diff::diff;
use sbxc_compiler::ir::{Policy, Subject};
use sbxc_compiler::network::{Destination, Scope};

use crate::profile::Profile;

pub const PORTS: [u16; 3] = [22, 80, 443];
pub const HOSTS: [&str; 9] =
    ["a.test", "x.a.test", "y.x.a.test", "z.a.test", "b.test", "other", "localhost", "10.0.0.1", "11.0.0.1"];

fn pattern() -> impl Strategy<Value = String> {
    let hosts = ["*", "*.test", "*.a.test", "*.x.a.test", "a.test", "x.a.test", "localhost", "10.0.0.1", "11.0.0.1"];
    (select(hosts.to_vec()), select(vec!["", ":443", ":22"])).prop_map(|(host, port)| format!("\"{host}{port}\""))
}

/// Caps stand in the first file and grants in a used one, so that no grant is an error.
fn rule() -> impl Strategy<Value = (usize, String)> {
    let grant = || pattern().prop_map(|pattern| (1, format!("connect {pattern}")));
    prop_oneof![grant(), grant(), pattern().prop_map(|pattern| (0, format!("deny connect {pattern}")))]
}

pub fn profile() -> impl Strategy<Value = Profile> {
    prop::collection::vec(rule(), 0..6).prop_map(|rules| Profile(rules).with((0, "use \"std/one\"".into())))
}

fn destinations() -> impl Iterator<Item = Destination> {
    HOSTS.into_iter().flat_map(|host| PORTS.map(|port| Destination::parse(host, Some(port)).unwrap()))
}

fn reach(policy: &Policy, destination: &Destination) -> Option<Scope> {
    let scope = policy.network.verdict(destination).passes().map(|(_, scope)| scope);
    // Only a name can lead to more than one place.
    scope.map(|scope| if destination.host.bare().starts_with('1') { Scope::Public } else { scope })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_grant_never_narrows_and_a_cap_never_widens(profile in profile(), rule in rule()) {
        let (before, after) = (profile.compile().unwrap(), profile.with(rule.clone()).compile().unwrap());
        let (less, more) = if rule.0 == 0 { (after, before) } else { (before, after) };
        prop_assert_eq!(destinations().find(|to| reach(&less, to) > reach(&more, to)), None);
    }

    #[test]
    fn a_diff_misses_no_host(old in profile(), new in profile()) {
        let (old, new) = (old.compile().unwrap(), new.compile().unwrap());
        let gained = destinations().find(|to| reach(&new, to) > reach(&old, to));
        prop_assert!(gained.is_none() || diff(&old, &new).widened, "{:?}", gained);
        prop_assert!(diff(&new, &new).changes.is_empty());
    }

    #[test]
    fn an_expectation_that_holds_holds_for_each_host(profile in profile(), can: bool, pattern in pattern()) {
        let line = format!("expect {} connect {pattern}", if can { "can" } else { "cannot" });
        let Some(policy) = profile.with((0, line)).compile() else { return Ok(()) };
        let Subject::Connect(pattern) = &policy.expectations[0].subject else { panic!("not about hosts") };
        // `can` with `*` promises public addresses only.
        let meant = |to: &Destination| pattern.covers(to) && !(can && to.host.bare() == "10.0.0.1");
        prop_assert_eq!(destinations().filter(meant).find(|to| reach(&policy, to).is_some() != can), None);
    }
}
