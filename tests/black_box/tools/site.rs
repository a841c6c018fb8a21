//! `packages.test` and `forge.test`, in the lab, with a certificate authority of their own.

use std::io::{BufRead as _, BufReader};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use crate::support::{Fixture, lab};

pub struct Site {
    server: Child,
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
        let mut server = f.program("python3");
        let mut server = server.arg(script).arg(&directory).arg(lab::PUBLIC).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let site = Self { server, log: directory.join("log") };
        assert_eq!(line, "listening\n");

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
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}
