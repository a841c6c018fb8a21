//! The standalone script: a snapshot of one host that needs only `sh`, coreutils and bubblewrap.
//!
//! Every name that the script defines starts with `sbxc_`, so that it cannot change a variable
//! that the command inherits. Text from the profile or the host is only ever single-quoted.

use super::quoting::{alternatives, octal, quote, variable_pattern};
use super::{Descriptor, Group, recheck};
use crate::backend::linux::LinuxPlan;
use crate::backend::mounts::Prepare;
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading, Supply, View};
use crate::host::Host;
use crate::ir::{Access, OnFailure, Policy, ValuePart};
use crate::path::AbsPath;
use crate::{limits, programs};

/// A POSIX shell can only name descriptors up to 9.
const MAX_INPUTS: usize = 10 - Descriptor::Input(0).usual_number();

const HEADER: &str = "#
# Usage: sh THIS-FILE COMMAND [ARGUMENT...]
#
# This is a snapshot of one host. It rechecks the paths that it relies on, and refuses with
# status 125 when they have changed. It does not notice new hard links, mounts, sockets,
# worktrees or submodules, and it leaves its placeholders in place.
#
# Only `sbxc run` gives: listed hosts and ports, Landlock as a second layer, masks that are put back
# when a program outside replaces a file, reports on rules that stopped holding and on new
# repositories, and exact signals and exit status.
";

const PRELUDE: &str = include_str!("prelude.sh");

pub(super) fn placeholder_warning(policy: &Policy, plan: &LinuxPlan) -> Option<Diagnostic> {
    let mut placeholders = plan.mounts.preparation.iter().filter(|step| step.action != Prepare::Materialise);
    let first = policy.show(&placeholders.next()?.path);
    let more = match placeholders.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let message = format!("the script leaves its empty placeholders in place: `{first}`{more}");
    Some(Diagnostic::new(Code::ScriptLeaves, message).help("`sbxc run` removes them after each run"))
}

pub fn render(policy: &Policy, plan: &LinuxPlan, groups: &[Group], host: &dyn Host) -> Result<String, Diagnostic> {
    if plan.mounts.inputs.len() > MAX_INPUTS {
        let message = format!(
            "a script can pass at most {MAX_INPUTS} copied files, and this policy has {}",
            plan.mounts.inputs.len()
        );
        return Err(Diagnostic::new(Code::TargetLimit, message).help("use `sbxc run`, or `--format json`"));
    }
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let tools = programs::script_tools(&evaluator, host);
    let name = policy.files.first().map_or("", |file| file.name.as_str());
    let mut script = Script { policy, plan, lines: Vec::new() };
    script.line(format!("#!/bin/sh\n# Compiled by sbxc from {name}, for the project {}.\n{HEADER}", policy.project));
    script.line("# Helpers come only from directories that the policy does not make writable.");
    script.line(format!("sbxc_PATH=${{PATH-}} PATH={}", quote(&tools.search_path)));
    script.line(PRELUDE);
    script.lines.extend(recheck::lines(&evaluator, &plan.mounts, host)?);
    script.preparation(&evaluator);
    script.inputs();
    script.arguments(groups, host.facts().is_root);
    script.environment();
    // The mounts must show `env` for it to undo the `trap`.
    let env = tools.env.filter(|env| evaluator.view(env) == View::READ);
    script.launch(env.map(|env| quote(env.bytes())));
    Ok(script.lines.join("\n") + "\n")
}

struct Script<'a> {
    policy: &'a Policy,
    plan: &'a LinuxPlan,
    lines: Vec<String>,
}

impl Script<'_> {
    fn line(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn set_redirects_aside(&mut self) {
        for file in self.policy.repositories.iter().flat_map(|repository| &repository.redirects) {
            self.line(format!("sbxc_set_aside {}", quote(file.bytes())));
        }
    }

    fn preparation(&mut self, evaluator: &Evaluator<'_>) {
        self.line("\n# What must exist on the host.");
        self.set_redirects_aside();
        for step in &self.plan.mounts.preparation {
            let verb = match step.action {
                Prepare::Materialise => "sbxc_make_directory 700",
                Prepare::PlaceholderDirectory => "sbxc_make_directory 755",
                Prepare::PlaceholderFile => "sbxc_make_file",
            };
            self.line(format!("{verb} {}", quote(step.path.bytes())));
        }
        // Another sandbox must not be able to rewrite the arguments before bubblewrap has read them.
        let mut parents = ["/dev/shm", "/tmp", "/var/tmp"].to_vec();
        let hidden = |parent: &&str| evaluator.view(&AbsPath::new(parent)).on_host() < Access::Write;
        if parents.iter().any(hidden) {
            parents.retain(hidden);
        }
        self.line(format!("sbxc_make_workspace {}", parents.join(" ")));
    }

    fn inputs(&mut self) {
        for (index, input) in self.plan.mounts.inputs.iter().enumerate() {
            let outcome = if input.on_failure == OnFailure::Warn { "warn" } else { "refuse" };
            if let Some(from) = &input.from {
                self.line(format!("sbxc_copy {} {index} {} {outcome}", quote(from.bytes()), limits::EXPOSURE_BYTES));
            }
            if !input.appended.is_empty() {
                self.line(format!(
                    "printf %s {} >>\"$sbxc_work/{index}\" || sbxc_cannot_write",
                    quote(&input.appended)
                ));
            }
        }
    }

    fn arguments(&mut self, groups: &[Group], is_root: bool) {
        self.line(format!("\n# Refused: {}.", self.plan.seccomp.refuses.join(", ")));
        self.line("{");
        for chunk in self.plan.seccomp.program.chunks(24) {
            self.line(format!("  printf '{}' &&", octal(chunk)));
        }
        self.line("  :\n} >\"$sbxc_work/seccomp\" || sbxc_cannot_write\n\nsbxc_arguments() {");
        for group in groups {
            let words: Vec<_> = group.spell(Descriptor::usual_number).map(|word| quote(&word)).collect();
            let guard = group.input().map(|index| format!("[ ! -e \"$sbxc_work/{index}\" ] || ")).unwrap_or_default();
            let place = group.rule.and_then(|rule| Some((self.policy.place(rule)?, self.policy.describe(rule))));
            let comment = place.map(|(place, rule)| format!(" # {place}: {rule}")).unwrap_or_default();
            self.line(format!("  {guard}sbxc_arg {}{comment}", words.join(" ")));
        }
        if !is_root {
            self.line(
                "  [ \"$(id -u)\" -gt 0 ] || sbxc_arg --remount-ro /proc # root needs no capability to write there",
            );
        }
    }

    /// Values are read when the script runs, and reach bubblewrap through a descriptor.
    fn environment(&mut self) {
        let environment = &self.policy.environment;
        self.line("  sbxc_git_count=0");
        let mut defaults = Vec::new();
        let mut late = Vec::new();
        for name in environment.assigned().collect::<std::collections::BTreeSet<_>>() {
            // Defaults come first, so that a kept value replaces them.
            let (list, value) = match environment.verdict(&name, false).passes() {
                Some(Supply::Default(assignment) | Supply::Set(assignment)) if assignment.names_a_dummy() => continue,
                Some(Supply::Default(assignment)) => (&mut defaults, value(&assignment.value)),
                Some(Supply::Set(assignment)) => (&mut late, value(&assignment.value)),
                Some(Supply::Given(value)) => (&mut late, quote(value)),
                Some(Supply::Kept(_) | Supply::Dummy(_)) | None => continue,
            };
            list.push(format!("  sbxc_set {} {value}", quote(&name)));
        }
        self.lines.append(&mut defaults);
        if !environment.keep.is_empty() {
            self.line("  for sbxc_name in $(sbxc_names); do");
            let kept = alternatives(environment.keep.iter().map(|keep| variable_pattern(&keep.name, false)));
            self.line(format!("    case $sbxc_name in {kept}) ;; *) continue ;; esac"));
            for (name, place) in &environment.secrets {
                self.line(format!("    case $sbxc_name in {name}) continue ;; esac # {place}"));
            }
            for (id, drop) in environment.drop.iter().enumerate() {
                let openers = environment.keep.iter().filter(|keep| keep.opens.contains(&id));
                let opened: String =
                    openers.map(|keep| format!("{}) ;; ", variable_pattern(&keep.name, false))).collect();
                self.line(format!(
                    "    case $sbxc_name in {opened}{}) continue ;; esac # {}",
                    variable_pattern(&drop.name, true),
                    drop.place
                ));
            }
            self.line("    sbxc_keep \"$sbxc_name\"\n  done");
        }
        self.lines.append(&mut late);
        if let Some(file) = &self.plan.mounts.git_excludes {
            self.line(format!(
                "  sbxc_git_setting core.excludesFile {} # so that git ignores the masks",
                quote(file.bytes())
            ));
        }
        self.line("}\nsbxc_arguments >\"$sbxc_work/arguments\" || sbxc_cannot_write");
    }

    fn launch(&mut self, env: Option<String>) {
        self.line("\nexec 4<\"$sbxc_work/seccomp\"");
        for index in 0..self.plan.mounts.inputs.len() {
            let descriptor = Descriptor::Input(index).usual_number();
            self.line(format!("[ ! -e \"$sbxc_work/{index}\" ] || exec {descriptor}<\"$sbxc_work/{index}\""));
        }

        if let Some(env) = env {
            let keeps_pwd = self.policy.environment.verdict(b"PWD", true).passes().is_some();
            let unset = if keeps_pwd { "" } else { " -u PWD" };
            self.line("# `env` would take a command with `=` in its name for an assignment.");
            self.line("case $1 in *=*) set -- /bin/sh -c 'exec \"$@\"' sh \"$@\" ;; esac");
            self.line("# Ctrl-C is for the command to handle, not for bubblewrap to die of.");
            self.line(format!("trap '' INT QUIT\nset -- {env}{unset} --default-signal=INT,QUIT -- \"$@\""));
        }
        self.line("# Meanwhile the shell keeps the guard's descriptor under a number that no program inherits.");
        self.line("{\n  sbxc_remove_workspace");
        self.line("  env -i \"$sbxc_bwrap\" --unsetenv \"$sbxc_mark\" --die-with-parent --args 3 -- \"$@\"");
        self.line("} 3<\"$sbxc_work/arguments\"\nsbxc_status=$?\nsbxc_dismiss_guard");
        self.set_redirects_aside();
        self.line("exit \"$sbxc_status\"");
    }
}

fn value(parts: &[ValuePart]) -> String {
    let part = |part: &ValuePart| match part {
        ValuePart::Text(text) => quote(text),
        ValuePart::Dummy(_) => String::new(),
        ValuePart::Scratch => crate::ir::TMP.into(),
        ValuePart::Variable(name) if name == "PATH" => "\"$sbxc_PATH\"".into(),
        ValuePart::Variable(name) => format!("\"${{{name}-}}\""),
    };
    if parts.is_empty() { "''".into() } else { parts.iter().map(part).collect() }
}
