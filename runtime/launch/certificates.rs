//! The files and variables that make the command's programs trust the run's certificate authority.
//!
//! Most variables replace a program's authorities, so their file holds the system's and the user's too.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::host::Host as _;
use sbxc_compiler::ir::{Access, CERTIFICATE_FILES, Policy};
use sbxc_compiler::locate::Locator;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;

use super::variables::{Variables, append, candidates};
use crate::gateway::ROOT_VARIABLES;
use crate::host::{Machine, os_path};

/// Where Debian, Fedora, openSUSE and macOS keep theirs. The first that is there counts.
const SYSTEM_FILES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const FILE_BYTES: usize = 8 << 20;
/// Set only where they are set already: npm falls back on Node's authorities, which is quicker.
const OPTIONAL_VARIABLES: [&str; 2] = ["npm_config_cafile", "NIX_SSL_CERT_FILE"];
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";

pub(super) struct Certificates {
    directory: AbsPath,
    /// In PEM: the system's, the user's and the run's.
    pub all: Arc<Vec<u8>>,
    /// Node.js reads these at every start, so they are only what it lacks.
    extra: Vec<u8>,
    /// Only if there is a JVM to read it.
    java: Option<Vec<u8>>,
    /// The command's, until the files are filled.
    variables: Variables,
}

impl Certificates {
    /// Its files are still empty. `variables` are the command's, and `directory` is where it will find the files.
    pub fn new(variables: Variables, directory: AbsPath) -> Self {
        let java = has_java(&variables).then(Vec::new);
        Self { directory, all: Arc::default(), extra: Vec::new(), java, variables }
    }

    pub fn fill(&mut self, authority: &[u8], policy: &Policy, machine: &Machine) {
        let variables = std::mem::take(&mut self.variables);
        let (mut locator, evaluator) = (Locator::new(machine), Evaluator::new(policy, Reading::Effective));
        let mut locate = |path: &[u8]| locator.locate(&policy.workdir.spell(path)).ok().map(|found| found.route.path);
        let read = |path: &AbsPath| machine.read(path, FILE_BYTES).ok();
        let system = SYSTEM_FILES.iter().find_map(|path| locate(path.as_bytes()).and_then(|at| Some((read(&at)?, at))));
        let (mut all, system) = system.map_or((Vec::new(), None), |(contents, path)| (contents, Some(path)));
        // A file may hold a key too, so only one that the command could read is copied.
        let mut named = |name: &&str| {
            let path = locate(variables.get(&(*name).into())?)?;
            (evaluator.view(&path).on_host_tree() > Access::None).then_some(path)
        };
        let nodes = ROOT_VARIABLES.first().and_then(&mut named);
        let users: BTreeSet<_> =
            ROOT_VARIABLES.iter().filter_map(named).filter(|it| Some(it) != system.as_ref()).collect();
        let own = pem(authority);
        for part in users.iter().filter_map(read).chain([own.clone()]) {
            all.push(b'\n');
            all.extend(part);
        }
        self.extra = [own, nodes.as_ref().and_then(read).unwrap_or_default()].concat();
        self.java = self.java.as_ref().map(|_| java_store(&all));
        self.all = all.into();
    }

    fn paths(&self) -> [AbsPath; 3] {
        CERTIFICATE_FILES.map(|name| self.directory.join(name))
    }

    pub fn files(&self) -> impl Iterator<Item = (AbsPath, &[u8])> {
        let contents = [Some(&*self.all), Some(&self.extra), self.java.as_ref()];
        self.paths().into_iter().zip(contents).filter_map(|(path, contents)| Some((path, contents?.as_slice())))
    }

    /// For a target without mounts, whose private directory holds them.
    pub fn save(&self) -> io::Result<()> {
        self.files().try_for_each(|(path, contents)| std::fs::write(os_path(&path), contents))
    }

    /// These beat `env set`, whose file they include, but not `env drop`.
    pub fn add_variables(&self, variables: &mut Variables, policy: &Policy) {
        let [all, extra, java] = self.paths();
        for (name, path) in ROOT_VARIABLES.into_iter().zip(std::iter::once(&extra).chain(std::iter::repeat(&all))) {
            let is_wanted = !OPTIONAL_VARIABLES.contains(&name) || variables.contains_key(&name.into());
            if is_wanted && policy.environment.dropped_by(name.as_bytes()).is_none() {
                variables.insert(name.into(), path.bytes().into());
            }
        }
        if self.java.is_some() {
            let option = [b"\"-Djavax.net.ssl.trustStore=", java.bytes(), b"\" -Djavax.net.ssl.trustStoreType=JKS"];
            append(variables, policy, "JAVA_TOOL_OPTIONS", &option.concat());
        }
    }
}

fn has_java(variables: &Variables) -> bool {
    let programs = candidates(b"java", variables.get(&"PATH".into()));
    let exists = |path: Vec<u8>| path.starts_with(b"/") && os_path(&AbsPath::new(path)).exists();
    variables.contains_key(&Bytes::from("JAVA_HOME")) || programs.into_iter().any(exists)
}

fn pem(der: &[u8]) -> Vec<u8> {
    let text = STANDARD.encode(der);
    let lines = text.as_bytes().chunks(64).flat_map(|line| [line, b"\n"]).collect::<Vec<_>>().concat();
    [BEGIN.as_bytes(), b"\n", &lines, b"-----END CERTIFICATE-----\n"].concat()
}

/// A JKS file of trusted certificates. A JVM that is given no password does not check the digest at its end.
fn java_store(pem: &[u8]) -> Vec<u8> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
    const TRUSTED_CERTIFICATE: u32 = 2;
    let (mut store, mut count, mut text) = ([MAGIC_AND_VERSION.as_slice(), &[0; 4]].concat(), 0_u32, Vec::new());
    for start in memchr::memmem::find_iter(pem, BEGIN) {
        let rest = pem.get(start + BEGIN.len()..).unwrap_or_default();
        let body = rest.get(..memchr::memchr(b'-', rest).unwrap_or(0)).unwrap_or_default();
        text.clear();
        let mut from = 0;
        for end in memchr::memchr_iter(b'\n', body) {
            text.extend_from_slice(body.get(from..end).unwrap_or_default().trim_ascii());
            from = end;
        }
        // One that cannot be read vouches for no server.
        let Some(der) = STANDARD.decode(&text).ok().filter(|der| !der.is_empty()) else { continue };
        count += 1;
        let (alias, date) = (format!("\0\x08{count:08}"), [0; 8]);
        let length = (der.len() as u32).to_be_bytes();
        for part in
            [TRUSTED_CERTIFICATE.to_be_bytes().as_slice(), alias.as_bytes(), &date, b"\0\x05X.509", &length, &der]
        {
            store.extend_from_slice(part);
        }
    }
    store.splice(8..12, count.to_be_bytes());
    store.extend([0; 20]);
    store
}
