//! A TLS server in the lab, with a certificate authority of its own.

use std::path::PathBuf;

use crate::servers::Daemon;
use crate::support::{Fixture, lab};

pub const ROOT_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO", "GIT_SSL_CAINFO"];

pub struct Site {
    _server: Daemon,
    log: PathBuf,
}

impl Site {
    /// Those that its certificate is for.
    pub const NAMES: &[&str] =
        &["packages.test", "api.test", "other.test", "github.com", "api.github.com", "api.anthropic.com"];

    /// Starts a Python `script` as the fixture's user, and gives the launcher the variables that name the authority.
    pub fn serve(f: &mut Fixture, script: &str) -> Self {
        let names = Self::NAMES.join(",DNS:");
        f.host(&format!(
            "mkdir -p $ROOT/site ~/certificates; cd $ROOT/site; touch log
             new='openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
             $new -subj /CN=authority -keyout authority.key -out ~/certificates/site.pem \
               -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign
             $new -subj /CN=packages.test -keyout site.key -out site.pem -addext subjectAltName=DNS:{names} \
               -CA ~/certificates/site.pem -CAkey authority.key"
        ));
        let directory = f.root.join("site");
        let script = f.write(directory.join("server.py"), script);
        let server = Daemon::start(f.program("python3").arg(script).arg(&directory).arg(lab::PUBLIC));
        let site = Self { _server: server, log: directory.join("log") };

        let authority = f.home.join("certificates/site.pem");
        for name in ROOT_VARIABLES {
            f.env(name, &authority);
        }
        site
    }

    /// Every request so far, with the credentials that it carried.
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// The lines of the log since the last call.
    pub fn requests(&self) -> Vec<String> {
        let lines = self.log().lines().map(|line| line.trim_end().into()).collect();
        std::fs::write(&self.log, "").unwrap();
        lines
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- the site's log\n{}", self.log());
        }
    }
}
