//! Writes SBPL in which a user's text stays text, and every size limit is kept.

use unicode_normalization::UnicodeNormalization as _;

use crate::diagnostic::{Code, Diagnostic};
use crate::ir::{PathRule, Policy};
use crate::path::AbsPath;

/// The reader fails on a string near 1,024 bytes.
const STRING_BYTES: usize = 1000;
/// One rule's compiled filters must stay well under 65,535 bytes.
const RULE_BYTES: usize = 16_000;
/// The profile travels as one argument, and all arguments share 1 MiB.
const PROFILE_BYTES: usize = 768 << 10;

/// One filter, and the rule that it comes from.
pub(super) type SbplFilter = (String, Option<PathRule>);

/// What each rule gave rise to.
type Lines = Vec<(PathRule, String)>;

/// Whether [`Writer::string`] takes it, however many of its characters need an escape.
pub(super) fn can_spell(bytes: &[u8]) -> bool {
    2 * bytes.len() + 2 <= STRING_BYTES && str::from_utf8(bytes).is_ok_and(|text| !text.contains(char::is_control))
}

pub(super) struct Writer<'a> {
    policy: &'a Policy,
    text: String,
    lines: Lines,
    errors: Vec<Diagnostic>,
}

impl<'a> Writer<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let name = policy.files.first().map_or("", |file| file.name.as_str());
        // One `begin` makes a truncated profile a syntax error, not one without its later denies.
        let text =
            format!("(version 1)\n; Compiled by sbxc from {name}, for the project {}.\n(begin\n", policy.project);
        Self { policy, text, lines: Vec::new(), errors: Vec::new() }
    }

    /// Text that holds nothing of the user's.
    pub fn fixed(&mut self, text: &'static str) {
        self.text.push_str(text);
        self.text.push('\n');
    }

    pub fn refuse(&mut self, rule: Option<PathRule>, message: String, help: &str) {
        let error = Diagnostic::new(Code::TargetLimit, message).help(help);
        self.errors.push(match rule.and_then(|rule| self.policy.place(rule)) {
            Some(place) => error.at(place, "from this rule"),
            None => error,
        });
    }

    fn string(&mut self, bytes: &[u8], rule: Option<PathRule>) -> String {
        let text = std::str::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control));
        let quoted = format!("\"{}\"", text.unwrap_or_default().replace('\\', "\\\\").replace('"', "\\\""));
        let cause = match text {
            None => "it holds a control character or is not UTF-8".into(),
            Some(_) if quoted.len() > STRING_BYTES => {
                format!("it is longer than {STRING_BYTES} bytes")
            }
            Some(_) => return quoted,
        };
        let message = format!("SBPL cannot name `{}`: {cause}", crate::text::visible(bytes));
        self.refuse(rule, message, "rename it, or write the rule for a directory above it");
        quoted
    }

    /// A `literal`, `subpath` or `regex` filter.
    pub fn filter(&mut self, kind: &str, text: &[u8], rule: Option<PathRule>) -> SbplFilter {
        (format!("({kind} {})", self.string(text, rule)), rule)
    }

    /// The filters of a deny. Whether a rule must match the form on disk is not known, so they
    /// spell the text in each Unicode normalisation.
    pub fn denying(&mut self, kind: &str, text: &[u8], rule: Option<PathRule>) -> Vec<SbplFilter> {
        let mut forms = vec![text.to_vec()];
        if let Some(text) = std::str::from_utf8(text).ok().filter(|text| !text.is_ascii()) {
            for form in [text.nfc().collect::<String>(), text.nfd().collect()].map(String::into_bytes) {
                if !forms.contains(&form) {
                    forms.push(form);
                }
            }
        }
        forms.iter().map(|form| self.filter(kind, form, rule)).collect()
    }

    pub fn subpath(&mut self, path: &AbsPath) -> SbplFilter {
        self.filter("subpath", path.bytes(), None)
    }

    /// Writes nothing for no filters: a rule without any would be unconditional.
    pub fn rule(&mut self, action: &str, operations: &str, filters: &[SbplFilter]) {
        let mut room = 0usize;
        for (index, (filter, rule)) in filters.iter().enumerate() {
            if filter.len() > room {
                self.text += &format!("{}({action} {operations}\n", if index == 0 { "" } else { ")\n" });
                room = RULE_BYTES;
            }
            room = room.saturating_sub(filter.len());
            let place = rule.and_then(|rule| self.policy.place(rule));
            self.text += &format!("  {filter}{}\n", place.map(|place| format!(" ; {place}")).unwrap_or_default());
            self.lines.extend(rule.map(|rule| (rule, format!("({action} {operations} {filter})"))));
        }
        if !filters.is_empty() {
            self.text += ")\n";
        }
    }

    pub fn finish(mut self) -> Result<(String, Lines), Vec<Diagnostic>> {
        self.text += ")\n";
        if self.text.len() > PROFILE_BYTES {
            let message =
                format!("the SBPL would be {} bytes, and `sandbox-exec` can be given {PROFILE_BYTES}", self.text.len());
            self.refuse(None, message, "cap a few directories instead of many files");
        }
        if self.errors.is_empty() { Ok((self.text, self.lines)) } else { Err(self.errors) }
    }
}
