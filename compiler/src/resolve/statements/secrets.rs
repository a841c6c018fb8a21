//! `secret`.

use sbxc_grammar::ast::{self, Modifier, Statement, Str};

use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading};
use crate::ir::{Cap, CapKind, CapOrigin, Grant, Secret, SecretSource, Trust};
use crate::locate::End;
use crate::resolve::Resolver;
use crate::source::Place;

impl Resolver<'_> {
    pub(in crate::resolve) fn secret(&mut self, written: &ast::Secret, statement: &Statement, place: &Place) {
        let name = &written.name.value;
        self.policy.environment.secrets.entry(name.clone()).or_insert_with(|| place.clone());
        let hosts = self.host_patterns(&written.hosts, place, false);
        let hosts = hosts.into_iter().filter_map(|host| self.one_host(host, "a secret")).collect();
        let (source, trust) = match &written.file {
            Some(file) => self.secret_file(file, written.after.as_ref(), place),
            None => (SecretSource::Variable, Trust::Trusted),
        };
        let only = statement.has(Modifier::Only);
        let mut secret =
            Secret { name: name.clone(), source, hosts, only, present: false, trust, place: place.clone() };
        let missing = match (crate::secret::value(&secret, self.host), &secret.source) {
            (Ok(Some(_)), _) => None,
            // Only the launch reads it for good.
            (Err(_), _) if self.is_foreign => None,
            (Err(cause), _) => {
                let error = Diagnostic::new(Code::BadSecret, format!("the secret `{name}` cannot be used: {cause}"));
                return self.report.push(error.at(place, "here").help("correct its source, or remove that"));
            }
            (Ok(None), SecretSource::Variable) => Some("the variable is not set".into()),
            (Ok(None), SecretSource::Unnamed) => Some("its source names a variable that is not set".into()),
            (Ok(None), SecretSource::File { route, .. }) => {
                Some(format!("`{}` does not hold it", self.policy.show(&route.path)))
            }
        };
        secret.present = missing.is_none();
        self.policy.network.secrets.push(secret);
        match missing {
            Some(cause) if statement.has(Modifier::Required) => self.report.push(
                Diagnostic::new(Code::RequiredAbsent, format!("the secret `{name}` is required, but {cause}"))
                    .at(place, "required here")
                    .help("provide it, or remove `required` to go without it"),
            ),
            Some(cause) => self.note(place, format!("the secret `{name}` is skipped: {cause}")),
            None => {}
        }
    }

    fn secret_file(&mut self, file: &Str, after: Option<&Str>, statement: &Place) -> (SecretSource, Trust) {
        let unnamed = (SecretSource::Unnamed, Trust::Trusted);
        let files = self.primary_paths(std::slice::from_ref(file), statement);
        let texts = after.map(|after| {
            let texts = self.values.expand(after, statement, self.report).unwrap_or_default();
            texts.into_iter().filter(|text| text.is_trusted()).collect::<Vec<_>>()
        });
        let cause = match (files.as_slice(), texts.as_deref()) {
            ([], _) | (_, Some([])) => return unnamed,
            ([file], _) if !matches!(file.found.end, End::Present(_) | End::Absent) => {
                file.found.obstacle().unwrap_or_else(|| "the sandbox has a file of its own there".into())
            }
            (_, Some([text])) if text.bytes().is_empty() => "the text to look for is empty".into(),
            ([file], None | Some([_])) => {
                let text = texts.iter().flatten().next();
                let trust = text.map_or(file.trust, |text| text.trust.max(file.trust));
                let after = text.map(|text| String::from_utf8_lossy(&text.bytes()).into());
                return (SecretSource::File { route: file.found.route.clone(), after }, trust);
            }
            _ => "it is a list".into(),
        };
        let error = Diagnostic::new(Code::BadSecret, format!("this is no source of a secret: {cause}"));
        self.report.push(error.at(statement, "here").help("name one regular file"));
        unnamed
    }

    /// Denies each secret's file, unless the profile has a `deny` or an `expose` of its own for it.
    pub(in crate::resolve) fn deny_secret_files(&mut self) {
        let policy = &self.policy;
        let mut files = policy.network.secrets.iter().filter_map(|secret| Some((secret.file()?, secret))).peekable();
        if files.peek().is_none() {
            return;
        }
        let (evaluator, mut caps) = (Evaluator::new(policy, Reading::Written), Vec::<Cap>::new());
        for (route, secret) in files {
            let is_copied = |grant: &Grant| grant.exposure().is_some_and(|copy| copy.from.path == route.path);
            let others = evaluator.caps_over(&route.path).into_iter().map(|(_, cap)| cap);
            let mut others = others.chain(caps.iter().filter(|cap| cap.route.path == route.path));
            if !others.any(|cap| cap.kind == CapKind::Deny) && !policy.grants.iter().any(is_copied) {
                drop(others);
                caps.push(Cap::new(CapKind::Deny, route.clone(), CapOrigin::Written, secret.place.clone()));
            }
        }
        self.policy.caps.extend(caps);
    }
}
