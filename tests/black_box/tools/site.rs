//! `packages.test` and `forge.test`, in the lab, with a certificate authority of their own.

use std::path::PathBuf;

use crate::servers::Daemon;
use crate::support::{Fixture, lab};

pub struct Site {
    _server: Daemon,
    log: PathBuf,
}

impl Site {
    /// Starts it as the fixture's user, and gives the launcher the variables that name the authority.
    pub fn start(f: &mut Fixture) -> Self {
        f.host(
            "mkdir -p $ROOT/site ~/certificates; cd $ROOT/site; touch log
             new='openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
             $new -subj /CN=authority -keyout authority.key -out ~/certificates/site.pem \
               -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign
             $new -subj /CN=packages.test -keyout site.key -out site.pem -addext subjectAltName=DNS:packages.test \
               -CA ~/certificates/site.pem -CAkey authority.key",
        );
        let directory = f.root.join("site");
        f.write(directory.join("probe.sh"), super::PROBE);
        let script = f.write(directory.join("index.py"), include_str!("index.py"));
        let server = Daemon::start(f.program("python3").arg(script).arg(&directory).arg(lab::PUBLIC));
        let site = Self { _server: server, log: directory.join("log") };

        let authority = f.home.join("certificates/site.pem");
        for name in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO", "GIT_SSL_CAINFO"] {
            f.env(name, &authority);
        }
        site
    }

    /// Every request so far, with the credentials that it carried.
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- the site's log\n{}", self.log());
        }
    }
}
