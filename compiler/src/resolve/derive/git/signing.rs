//! Whether a user who signs every commit can do so in the sandbox.

use super::config::Setting;
use super::user_files::{absolute_paths, public_key};
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading, View};
use crate::locate::Locator;
use crate::path::AbsPath;
use crate::resolve::Resolver;

/// The keys that `std/git-signing` exposes by itself.
const USUAL_KEYS: [&str; 3] = [".ssh/id_ed25519.pub", ".ssh/id_ecdsa.pub", ".ssh/id_rsa.pub"];

impl Resolver<'_> {
    pub(in crate::resolve) fn warn_of_signing(&mut self) {
        let (Some(place), Some(settings)) = (&self.git.grants_settings, &self.git.user_settings) else { return };
        let last = |name| settings.list.iter().rfind(|setting| setting.is(name));
        if !last("commit.gpgsign").is_some_and(Setting::is_true) {
            return;
        }
        let (policy, mut locator) = (&self.policy, Locator::new(self.host));
        let evaluator = Evaluator::new(policy, Reading::Effective);
        let mut real = |spelled: &[u8]| Some(locator.locate(spelled).ok()?.route.path);
        let is_hidden = |path: &AbsPath| evaluator.view(path) == View::HIDDEN;
        let help = if last("gpg.format").is_some_and(|format| format.value == b"ssh") {
            let named = last("user.signingkey").and_then(|key| absolute_paths(self.host, &key.value).pop());
            let private = named.as_ref().and_then(|path| real(path.strip_suffix(b".pub").unwrap_or(path)));
            let key = named
                .map(|path| AbsPath::new(public_key(path)))
                .filter(|key| is_hidden(key) && real(key.bytes()).is_some_and(|key| is_hidden(&key)));
            let agent = self.host.facts().variable("SSH_AUTH_SOCK").and_then(|socket| real(socket));
            let has_agent = agent.as_ref().is_some_and(|socket| evaluator.verdict(socket).socket.is_some());
            let is_usual = |key: &AbsPath| {
                policy.home.as_ref().is_some_and(|home| USUAL_KEYS.iter().any(|name| home.join(name) == *key))
            };
            match key.as_ref().filter(|key| !is_usual(key)) {
                _ if private.is_some_and(|key| !is_hidden(&key)) || (has_agent && key.is_none()) => return,
                _ if agent.is_none() => "load the key into an ssh agent, and add `use \"std/git-signing\"`".into(),
                Some(key) => format!("add `use \"std/git-signing\"` and `param signing_key = {}`", policy.quote(key)),
                None => "add `use \"std/git-signing\"`".into(),
            }
        } else if policy.home.as_ref().is_some_and(|home| is_hidden(&home.join(".gnupg"))) {
            String::from("sign outside, pass `-c commit.gpgsign=false` to git, or sign with an ssh key")
        } else {
            return;
        };
        let warning =
            Diagnostic::new(Code::CannotSign, "git signs your commits, and the sandbox keeps it from the key");
        self.report.push(warning.at(place, "your settings come in here").help(help));
    }
}
