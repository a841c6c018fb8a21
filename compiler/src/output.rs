//! What `sbxc compile` prints: each artifact as text, and as versioned JSON.

use serde_json::{Value, json};

use crate::diagnostic::Diagnostic;
use crate::host::Host;
use crate::ir::{FORMAT_VERSION, Policy};
use crate::target::bwrap::{self, FIRST_INPUT_DESCRIPTOR, Group, SECCOMP_DESCRIPTOR};
use crate::target::{Artifact, LinuxPlan, Lowered, landlock, native};
use crate::text::{Bytes, hex};
use crate::verify::Verified;

/// Puts the format's version, and then `first`, ahead of the fields of `rest`.
pub fn document(first: Value, rest: impl serde::Serialize) -> Value {
    let mut fields = serde_json::Map::from_iter([("version".to_owned(), FORMAT_VERSION.into())]);
    for part in [first, json!(rest)] {
        if let Value::Object(more) = part {
            fields.extend(more);
        }
    }
    fields.into()
}

pub fn ir(policy: &Verified) -> Value {
    document(json!({ "target": "ir" }), &**policy)
}

pub fn text(policy: &Policy, lowered: &Lowered, host: &dyn Host) -> Result<String, Diagnostic> {
    match &lowered.artifact {
        Artifact::Native(plan) => Ok(native::render(policy, plan)),
        Artifact::Bwrap(plan, groups) => bwrap::script::render(policy, plan, groups, host),
        Artifact::Landlock(plan, allowances) => Ok(landlock::render(policy, plan, allowances)),
        Artifact::Seatbelt(plan) => Ok(plan.profile.clone()),
    }
}

pub fn plan(policy: &Policy, lowered: &Lowered, host: &dyn Host) -> Value {
    let (specific, excludes) = match &lowered.artifact {
        Artifact::Native(plan) => (json!(plan), plan.mounts.git_excludes.as_ref()),
        Artifact::Bwrap(plan, groups) => (bubblewrap(plan, groups), plan.mounts.git_excludes.as_ref()),
        Artifact::Landlock(plan, allowances) => {
            let LinuxPlan { mounts, workdir, landlock, seccomp, host_network, gateway } = plan;
            let mut fields = json!({ "preparation": mounts.preparation, "rules": allowances, "host_network": host_network, "workdir": workdir, "landlock": landlock, "seccomp": seccomp });
            if let Some(fields) = fields.as_object_mut().filter(|_| !gateway.is_empty()) {
                fields.insert("gateway".into(), json!(gateway));
            }
            (fields, None)
        }
        Artifact::Seatbelt(plan) => {
            let argv = ["/usr/bin/sandbox-exec", "-p", &plan.profile, "--"];
            (json!({ "argv": argv, "descriptors": [], "preparation": plan.preparation, "workdir": plan.workdir }), None)
        }
    };
    let inherited = &host.facts().variables;
    let names: Vec<Bytes> = policy.environment.apply(inherited).into_keys().collect();
    let mut environment = json!({ "names": names, "git_excludes": excludes });
    if let (Value::Object(fields), Value::Object(rules)) = (&mut environment, json!(policy.environment)) {
        fields.extend(rules);
    }
    let mut plan = document(json!({ "target": lowered.target }), specific);
    if let Value::Object(fields) = &mut plan {
        fields.insert("environment".into(), environment);
        fields.insert("grades".into(), json!(lowered.grades.list(policy)));
    }
    plan
}

fn bubblewrap(plan: &LinuxPlan, groups: &[Group]) -> Value {
    let mut argv: Vec<Bytes> = vec!["bwrap".into(), "--die-with-parent".into()];
    let mut descriptors =
        vec![json!({ "fd": SECCOMP_DESCRIPTOR, "kind": "seccomp", "hex": hex(&plan.seccomp.program) })];
    for group in groups {
        if let Some((index, input)) = group.input.and_then(|index| Some((index, plan.mounts.inputs.get(index)?))) {
            descriptors.push(json!({
                "fd": FIRST_INPUT_DESCRIPTOR + index,
                "kind": "copy",
                "path": input.path,
                "from": input.from,
                "appended": input.appended,
                "on_failure": input.on_failure,
                "arguments": [argv.len(), argv.len() + group.words.len()],
            }));
        }
        argv.extend(group.words.iter().cloned());
    }
    argv.push("--".into());
    json!({ "argv": argv, "descriptors": descriptors, "preparation": plan.mounts.preparation, "workdir": plan.workdir })
}
