//! Lowering: from a verified policy to what one target is given.

pub mod bwrap;
pub mod gateway;
pub mod grade;
pub mod landlock;
pub mod mounts;
pub mod native;
pub mod seatbelt;
pub mod seccomp;
pub mod validate;

use serde::Serialize;

use self::gateway::Gateway;
use self::grade::{Grade, Grades, Shortfall};
use self::mounts::{Abilities, MountPlan};
use self::seatbelt::SeatbeltPlan;
use self::seccomp::Seccomp;
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::host::{Host, Os};
use crate::ir::{Process, Rule};
use crate::path::AbsPath;
use crate::verify::Verified;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Native,
    Bwrap,
    Landlock,
    Seatbelt,
}

impl Target {
    /// In the order that `run` tries them.
    pub const ALL: [Self; 4] = [Self::Native, Self::Bwrap, Self::Landlock, Self::Seatbelt];

    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Bwrap => "bwrap",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
        }
    }

    pub fn os(self) -> Os {
        match self {
            Self::Native | Self::Bwrap | Self::Landlock => Os::Linux,
            Self::Seatbelt => Os::Macos,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    /// Whether bubblewrap will be started by something other than sbxc, and so without its init.
    pub standalone: bool,
    pub session: Session,
}

/// What only a launcher knows. All but the connector is for the targets that have no mounts.
#[derive(Clone, Debug, Default)]
pub struct Session {
    /// A private directory that stands in for every `scratch`, as `TMPDIR`.
    pub scratch: Option<AbsPath>,
    /// The launcher's own terminal.
    pub terminal: Option<AbsPath>,
    /// `or warn` exposures that turned out to be unreadable.
    pub withheld: Vec<AbsPath>,
    /// The proxy's port on the host's loopback.
    pub proxy: Option<u16>,
    /// The launcher's own program, which the command may run to reach the proxy.
    pub connector: Option<AbsPath>,
}

/// What the Linux targets are made from. The `landlock` target has no mount steps.
#[derive(Clone, Debug, Serialize)]
pub struct LinuxPlan {
    #[serde(flatten)]
    pub mounts: MountPlan,
    pub host_network: bool,
    #[serde(skip_serializing_if = "Gateway::is_empty")]
    pub gateway: Gateway,
    pub workdir: AbsPath,
    /// The ABI of the second layer, or 0.
    pub landlock: u32,
    pub seccomp: Seccomp,
}

#[derive(Clone, Debug)]
pub enum Artifact {
    Native(LinuxPlan),
    Bwrap(LinuxPlan, Vec<bwrap::Group>),
    Landlock(LinuxPlan, Vec<landlock::Allowance>),
    Seatbelt(SeatbeltPlan),
}

#[derive(Clone, Debug)]
pub struct Lowered {
    pub target: Target,
    pub artifact: Artifact,
    pub grades: Grades,
}

/// Lowers, grades and validates. Whether the grades are good enough is for [`Grades::judge`].
pub fn lower(policy: &Verified, host: &dyn Host, options: &Options, report: &mut Report) -> Option<Lowered> {
    let lowered = emit(policy, host, options, report).map_err(|errors| report.extend(errors)).ok()?;
    validate::check(policy, host, &lowered, &options.session).map_err(|error| report.push(error)).ok()?;
    Some(lowered)
}

fn emit(
    policy: &Verified,
    host: &dyn Host,
    options: &Options,
    report: &mut Report,
) -> Result<Lowered, Vec<Diagnostic>> {
    let target = options.target;
    if target.os() != policy.os {
        let message = format!("the {} target is not for this host's system", target.name());
        let help = "use `native`, `bwrap` or `landlock` for Linux, and `seatbelt` for macOS; `--host` describes another machine";
        return Err(vec![Diagnostic::new(Code::WrongTarget, message).help(help)]);
    }
    let mut grades = Grades::default();
    for (id, _) in
        policy.caps.iter().enumerate().filter(|(_, cap)| cap.search.as_ref().is_some_and(|search| !search.complete))
    {
        let reason = format!(
            "the project cannot be listed, or the search was cut off at {} entries or {} matches",
            crate::limits::GLOB_ENTRIES,
            crate::limits::RULES
        );
        grades.lower(
            Rule::Cap(id),
            Shortfall::new(Grade::Unenforced, reason, "make the project readable, or prune the search with `except`"),
        );
    }
    if target.os() == Os::Linux && host.facts().is_root {
        grade_for_root(&policy.process, &mut grades);
    }
    let artifact = match target {
        Target::Seatbelt => Artifact::Seatbelt(seatbelt::lower(policy, options, &mut grades)?),
        Target::Landlock => {
            let lowered = landlock::lower(policy, host, &options.session, &mut grades, report);
            lowered.map(|(plan, allowances)| Artifact::Landlock(plan, allowances)).map_err(|error| vec![error])?
        }
        Target::Native => {
            let abilities =
                Abilities { pins_symlinks: policy.process.nesting.is_none(), landlock: host.facts().landlock };
            Artifact::Native(
                linux(policy, host, abilities, &options.session, &mut grades).map_err(|error| vec![error])?,
            )
        }
        Target::Bwrap => {
            let abilities = Abilities {
                pins_symlinks: false,
                landlock: if options.standalone { 0 } else { host.facts().landlock },
            };
            let mut plan =
                linux(policy, host, abilities, &options.session, &mut grades).map_err(|error| vec![error])?;
            let groups = bwrap::arguments(&plan, |descriptor| descriptor);
            bwrap::check_size(&groups).map_err(|error| vec![error])?;
            if options.standalone {
                plan.gateway = Gateway::default();
                let places = policy.network.served();
                gateway::leave_closed(places, "bubblewrap alone has no proxy, so no host or port is open", &mut grades);
                bwrap::script::assess(policy, &plan, &mut grades, report);
            }
            Artifact::Bwrap(plan, groups)
        }
    };
    Ok(Lowered { target, artifact, grades })
}

fn linux(
    policy: &Verified,
    host: &dyn Host,
    abilities: Abilities,
    session: &Session,
    grades: &mut Grades,
) -> Result<LinuxPlan, Diagnostic> {
    Ok(LinuxPlan {
        mounts: mounts::lower(policy, host, abilities, grades)?.with_connector(session.connector.as_ref()),
        host_network: policy.network.any.is_some(),
        gateway: Gateway::in_namespace(&policy.network),
        workdir: policy.workdir.clone(),
        landlock: abilities.landlock,
        seccomp: seccomp::lower(&policy.process, &host.facts().arch, None)?,
    })
}

fn grade_for_root(process: &Process, grades: &mut Grades) {
    if let Some(place) = &process.nesting {
        let reason = "root cannot map itself into a nested user namespace without capabilities";
        grades.lower_statement(place, Shortfall::new(Grade::Narrower, reason, "run sbxc as an ordinary user"));
    }
    if let Some(limit) = &process.processes {
        let reason = "the kernel exempts root from the limit on processes";
        grades.lower_statement(&limit.place, Shortfall::new(Grade::Unenforced, reason, "run sbxc as an ordinary user"));
    }
}
