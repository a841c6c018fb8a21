//! Policies that are easy to lower wrongly, and that a short random search seldom finds.

use sbxc_compiler::backend::Target;

use crate::support::try_compile;

const HOST: &str = r#"
home = "/h"
cwd = "/p"
dirs = ["/h/agent/plugins/one", "/p/real"]
files = ["/dotfiles/config"]
devices = ["/p/node"]
links = { "/p/link" = "real", "/p/loop" = "loop", "/h/agent/linked" = "/dotfiles" }
"#;

#[test]
fn each_corner_is_lowered_faithfully() {
    for (base, profile) in [
        ("", "write '.'\nprotect glob 'link/*'"),
        ("", "write '.'\ndeny glob 'real/*' except 'real/**/x'"),
        ("", "read '~'\nscratch '~/absent/deeper'"),
        ("", "write '.'\nprotect 'real'\nscratch 'real/absent'"),
        ("", "write '.'\ndevice 'node'\ndeny 'node/beneath'"),
        ("", "device 'made'\nwrite 'made' materialise"),
        ("", "deny '~/agent' { expose 'linked/config' or refuse }"),
        ("", "read '~/agent/linked'\ndeny '~/agent' { expose 'linked/config' or warn }"),
        ("", "deny '~/agent' {\nexpose 'plugins' or warn\nread 'plugins/one'\n}"),
        ("deny 'loop'", "write '.'\noverride expose 'loop' or warn because 'test'"),
        ("", "read '/dev/null' except '/dev/null/beneath'"),
        ("deny '/'", "override read '.' because 'test'"),
    ] {
        let (base, profile) = (base.replace('\'', "\""), format!("use 'std/base'\n{profile}").replace('\'', "\""));
        for target in [Target::Native, Target::Bwrap, Target::Landlock, Target::Seatbelt] {
            assert_eq!(try_compile(target, HOST, &base, &profile).err(), None, "{target:?}: {profile}");
        }
    }
}
