//! Which variables reach the command, and with what value.

use std::collections::BTreeMap;

use crate::ir::{Assignment, DropRule, Environment, KeepRule, LaunchValues, TMP};
use crate::source::Place;
use crate::text::Bytes;

/// What becomes of one name.
#[derive(Clone, Copy, Debug)]
pub struct VariableVerdict<'a> {
    pub supply: Option<Supply<'a>>,
    /// The cap that beats the supply.
    pub dropped_by: Option<&'a DropRule>,
}

#[derive(Clone, Copy, Debug)]
pub enum Supply<'a> {
    /// That of the secret there, if its source is present.
    Dummy(&'a Place),
    Set(&'a Assignment),
    Given(&'a Bytes),
    Kept(&'a KeepRule),
    Default(&'a Assignment),
}

impl<'a> VariableVerdict<'a> {
    /// Where the command's value comes from, if it gets one.
    pub fn passes(&self) -> Option<Supply<'a>> {
        if self.dropped_by.is_some() { None } else { self.supply }
    }
}

impl Environment {
    /// Whether the launcher's value would pass, were there no `--env`.
    pub fn keeps(&self, name: &[u8]) -> bool {
        let alone = Self { given: Default::default(), ..self.clone() };
        matches!(alone.verdict(name, true).passes(), Some(Supply::Kept(_)))
    }

    pub fn kept_by(&self, name: &[u8]) -> Option<&KeepRule> {
        self.keep.iter().find(|keep| keep.name.matches(name))
    }

    pub fn dropped_by(&self, name: &[u8]) -> Option<&DropRule> {
        let opened = |id| self.keep.iter().any(|keep| keep.opens.contains(&id) && keep.name.matches(name));
        let mut drops = self.drop.iter().enumerate();
        drops.find(|(id, drop)| drop.name.matches_any_case(name) && !opened(*id)).map(|(_, drop)| drop)
    }

    /// `inherited` says whether the launcher has the variable.
    pub fn verdict(&self, name: &[u8], inherited: bool) -> VariableVerdict<'_> {
        let text = std::str::from_utf8(name).unwrap_or_default();
        if let Some(place) = self.secrets.get(text) {
            return VariableVerdict { supply: Some(Supply::Dummy(place)), dropped_by: None };
        }
        let supply = (self.set.get(text).map(Supply::Set))
            .or_else(|| self.given.get(&name.into()).map(Supply::Given))
            .or_else(|| if inherited { self.kept_by(name).map(Supply::Kept) } else { None })
            .or_else(|| self.default.get(text).map(Supply::Default));
        VariableVerdict { supply, dropped_by: self.dropped_by(name) }
    }

    /// The names that get a value from the profile or from `--env`.
    pub fn assigned(&self) -> impl Iterator<Item = Bytes> {
        let written = self.set.keys().chain(self.default.keys());
        written.map(|name| name.as_str().into()).chain(self.given.keys().cloned())
    }

    /// The command's environment, given the launcher's, where there is no proxy.
    pub fn apply(&self, inherited: &BTreeMap<Bytes, Bytes>) -> BTreeMap<Bytes, Bytes> {
        self.apply_at_launch(inherited, LaunchValues { scratch: TMP.as_bytes(), dummies: &[] })
    }

    pub fn apply_at_launch(
        &self,
        inherited: &BTreeMap<Bytes, Bytes>,
        launch: LaunchValues<'_>,
    ) -> BTreeMap<Bytes, Bytes> {
        let value = |name: Bytes| {
            let value = match self.verdict(&name, inherited.contains_key(&name)).passes()? {
                Supply::Set(assigned) | Supply::Default(assigned) => assigned.expand(inherited, launch)?,
                Supply::Dummy(_) => launch.dummy(&name)?,
                Supply::Given(value) => value.clone(),
                Supply::Kept(_) => inherited.get(&name)?.clone(),
            };
            Some((name, value))
        };
        let kept = inherited.keys().filter(|name| self.kept_by(name).is_some()).cloned();
        kept.chain(self.assigned())
            .chain(self.secrets.keys().map(|name| name.as_str().into()))
            .filter_map(value)
            .collect()
    }
}
