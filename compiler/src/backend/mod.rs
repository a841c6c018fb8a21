//! Lowering: from a verified policy to what one target is given.
//!
//! Each target grades each kind of rule in one exhaustive match, in its `grading` module.

#![deny(clippy::wildcard_enum_match_arm)]

pub mod broker;
pub mod bwrap;
pub mod expectations;
pub mod gateway;
pub mod grade;
pub mod landlock;
mod letter_case;
pub mod linux;
pub mod mounts;
pub mod native;
pub mod proxy_variables;
pub mod reach;
pub mod seatbelt;
pub mod seccomp;

use schemars::JsonSchema;
use serde::Serialize;

use self::grade::Grades;
use self::linux::LinuxPlan;
use self::seatbelt::SeatbeltPlan;
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::host::{Host, Os};
use crate::path::AbsPath;
use crate::validate;
use crate::verify::Verified;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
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

    /// The one that `run` tries first on a system.
    pub fn preferred(os: Os) -> Self {
        match os {
            Os::Linux => Self::Native,
            Os::Macos => Self::Seatbelt,
        }
    }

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
    /// Whether something other than sbxc will launch it, so that there is no init and no proxy.
    pub standalone: bool,
    pub launch: LaunchFacts,
}

/// What only a launcher knows. The first five are for the targets that have no mounts.
#[derive(Clone, Debug, Default)]
pub struct LaunchFacts {
    /// A private directory that stands in for every `scratch`, as `TMPDIR`. It also holds the launcher's certificates.
    pub scratch: Option<AbsPath>,
    /// The launcher's own terminal.
    pub terminal: Option<AbsPath>,
    /// The files that the standard streams are open on.
    pub stream_files: Vec<AbsPath>,
    /// `or warn` exposures that turned out to be unreadable.
    pub withheld: Vec<AbsPath>,
    /// The proxy's port on the host's loopback.
    pub proxy: Option<u16>,
    /// The launcher's own program, which the command may run to reach the proxy.
    pub connector: Option<AbsPath>,
    /// On the mount targets, read-only files whose contents the launcher supplies: its certificates in `/dev`, and
    /// what it shows in place of the host's settings for looking names up.
    pub supplied: Vec<AbsPath>,
    /// Who launches, on the mount targets.
    pub owner: Option<seccomp::Owner>,
    /// Whether the launcher listens to the command's system calls.
    pub observes_calls: bool,
    /// Whether the launcher would start the broker, if the policy needs one.
    pub offers_broker: bool,
}

/// All that the kernel, or the program in between, is given.
#[derive(Clone, Debug)]
pub enum Artifact {
    Native(LinuxPlan),
    Bwrap(LinuxPlan, Vec<bwrap::Group>),
    Landlock(LinuxPlan),
    Seatbelt(SeatbeltPlan),
}

impl Artifact {
    pub fn broker(&self) -> Option<&broker::BrokerPlan> {
        match self {
            Self::Native(plan) | Self::Bwrap(plan, _) | Self::Landlock(plan) => plan.broker.as_ref(),
            Self::Seatbelt(_) => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Lowered {
    pub target: Target,
    pub artifact: Artifact,
    pub grades: Grades,
}

/// Lowers, grades and validates. Whether the grades are good enough is for [`Grades::check`].
pub fn lower(policy: &Verified, host: &dyn Host, options: &Options, report: &mut Report) -> Option<Lowered> {
    let lowered = emit(policy, host, options, report).map_err(|errors| report.extend(errors)).ok()?;
    validate::check(policy, host, &lowered, &options.launch).map_err(|error| report.push(error)).ok()?;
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
    let one = |error| vec![error];
    let (artifact, grades) = match target {
        Target::Native => native::lower(policy, host, &options.launch, report).map_err(one)?,
        Target::Bwrap => bwrap::lower(policy, host, options, report).map_err(one)?,
        Target::Landlock => landlock::lower(policy, host, &options.launch, report).map_err(one)?,
        Target::Seatbelt => seatbelt::lower(policy, options)?,
    };
    Ok(Lowered { target, artifact, grades })
}
