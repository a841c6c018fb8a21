//! The settings that git takes from the launcher's environment.

use super::config::Setting;
use crate::host::Facts;

/// Variables that have the effect of a setting.
const SETTING_VARIABLES: &[(&str, &str)] = &[
    ("EDITOR", "core.editor"),
    ("GIT_ASKPASS", "core.askpass"),
    ("GIT_EDITOR", "core.editor"),
    ("GIT_EXTERNAL_DIFF", "diff.external"),
    ("GIT_PAGER", "core.pager"),
    ("GIT_PROXY_COMMAND", "core.gitproxy"),
    ("GIT_SEQUENCE_EDITOR", "sequence.editor"),
    ("GIT_SSH", "core.sshcommand"),
    ("GIT_SSH_COMMAND", "core.sshcommand"),
    ("GIT_TEMPLATE_DIR", "init.templatedir"),
    ("PAGER", "core.pager"),
    ("SSH_ASKPASS", "core.askpass"),
    ("VISUAL", "core.editor"),
];

pub(super) fn settings(facts: &Facts) -> Vec<Setting> {
    let count = facts.variable("GIT_CONFIG_COUNT").and_then(|count| count.to_string().trim().parse().ok());
    let numbered = (0..count.unwrap_or(0usize)).map_while(|number| {
        let value = facts.variable(&format!("GIT_CONFIG_VALUE_{number}"));
        Setting::named(facts.variable(&format!("GIT_CONFIG_KEY_{number}"))?, value.map_or(&[], |value| value))
    });
    let passed = facts.variable("GIT_CONFIG_PARAMETERS").map(|text| parameters(text)).unwrap_or_default();
    let from_variables = SETTING_VARIABLES
        .iter()
        .filter_map(|(variable, name)| Setting::named(name.as_bytes(), facts.variable(variable)?));
    numbered.chain(passed).chain(from_variables).collect()
}

/// What `git -c` passes to its children: words of the form `'name'='value'` or `'name=value'`.
fn parameters(text: &[u8]) -> Vec<Setting> {
    let (mut settings, mut name, mut word, mut quoted) = (Vec::new(), None, Vec::new(), false);
    let mut input = text.iter().copied().chain([b' ']);
    while let Some(byte) = input.next() {
        match byte {
            b'\'' => quoted = !quoted,
            _ if quoted => word.push(byte),
            b'\\' => word.extend(input.next()),
            b'=' => name = Some(std::mem::take(&mut word)),
            _ => {
                let mut halves = word.splitn(2, |byte| *byte == b'=');
                settings.extend(match name.take() {
                    Some(name) => Setting::named(&name, &word),
                    None => halves
                        .next()
                        .zip(halves.next())
                        .and_then(|(name, value)| Setting::named(name.trim_ascii(), value)),
                });
                word.clear();
            }
        }
    }
    settings
}
