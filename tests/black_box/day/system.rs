//! The distribution's common tools.

use super::{Job, jobs, under};
use crate::support::Requirement::{self, Program};

const fn with(needs: &'static [Requirement<'static>]) -> Job<'static> {
    Job { needs, ..under("shell") }
}

jobs! {
    man_formats_a_page: Job { setup: "printf '.TH APP 1\\n.SH NAME\\napp \\\\- a program\\n' > app.1", ..with(&[Program("man")]) },
        "man -l app.1 | grep -o 'app - a program'" => "app - a program";
    perl_loads_its_modules: with(&[Program("perl")]), "perl -MJSON::PP -MNet::Config -e 'print encode_json [1]'" => "[1]";
    the_package_database_can_be_asked: with(&[Program("dpkg-query")]), "dpkg-query -W -f '${Package}' coreutils" => "coreutils";
    file_knows_its_types: with(&[Program("file")]), "file -b notes.txt" => "ASCII text";
    fonts_are_found: with(&[Program("fc-list")]), "fc-match 'DejaVu Sans' family" => "DejaVu Sans";
    archives_are_packed_and_unpacked_whoever_owns_their_files: with(&[Program("xz")]),
        "tar --owner=4321 --group=4321 -cJf a.txz notes.txt; rm notes.txt; tar -xf a.txz; cp -a /etc/passwd .; cat notes.txt" => "one";
    the_account_has_its_name: with(&[]), "id -un; getent passwd dev | cut -d: -f7" => "dev\n/bin/bash";
    openssl_finds_its_settings: with(&[Program("openssl")]),
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout a.key 2>/dev/null | openssl x509 -noout -subject | tr -d ' '" => "subject=CN=a";
    a_cache_can_be_kept: with(&[]), "mkdir -p ~/.cache/tool; echo kept > ~/.cache/tool/file; cat ~/.cache/tool/file" => "kept";
    the_limits_of_the_machine_can_be_read: with(&[]), "test -d /sys/fs/cgroup; test $(nproc) -gt 0; echo yes" => "yes";
}
