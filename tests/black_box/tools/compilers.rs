//! Cargo behind rustup, and Go.

use super::{TOOLS, assert_installs, assert_script_was_confined, on_path, with_tools, with_tools_on};
use crate::support::Launcher;

#[test]
fn cargo_builds_a_crate_whose_build_script_gets_nothing() {
    with_tools(&["rust"], |f| {
        on_path(f, &[".cargo/bin"]);
        f.host(&format!(
            "for name in rustup cargo rustc; do ln -s {TOOLS}/rust/rustup ~/.cargo/bin/$name; done
             rustup toolchain link own {TOOLS}/rust; rustup default own; mkdir src"
        ));
        f.write(
            "../.cargo/config.toml",
            "net.retry = 0\nsource.crates-io.replace-with = 'site'\n\
             source.site.registry = 'sparse+https://packages.test/rust/'\n",
        );
        f.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ngreeter = '1'\n");
        f.write("src/main.rs", "fn main() { greeter::greet() }");
        assert_installs(f.profile("cargo"), "cargo run").prints("hello");
        f.host("ls ~/.cargo/registry/cache/*; target/debug/app").prints("greeter-1.0.0.crate\nhello");
        f.run("echo >> ~/.cargo/config.toml").is_denied();
        f.run("touch ~/.rustup/settings.toml").is_denied();
        assert_script_was_confined(f);
    });
}

#[test]
fn go_builds_with_a_module_and_what_it_runs_gets_nothing() {
    // Once, since it compiles the runtime first.
    with_tools_on(&[Launcher::Native, Launcher::Landlock], &["go"], |f| {
        on_path(f, &["sdk/go/bin"]);
        f.host(&format!(
            "mkdir -p ~/sdk/go; ln -s {TOOLS}/go/bin ~/sdk/go/bin; go telemetry off
             go env -w GOPROXY=https://packages.test/go GOSUMDB=off; go mod init app"
        ));
        f.write(
            "main.go",
            "package main\n\nimport \"packages.test/greeter\"\n\n//go:generate sh probe.sh\n\
             func main() { println(greeter.Greeting) }\n",
        );
        f.write("probe.sh", super::PROBE);
        assert_installs(f.profile("go"), "go get packages.test/greeter@v1.0.0 && go generate && go build");
        f.host("ls ~/go/pkg/mod/packages.test; test -e ~/.cache/go-build/README; ./app 2>&1")
            .prints("greeter@v1.0.0\nhello");
        f.run("go env -w GOFLAGS=-toolexec=planted").says("read-only file system");
        assert_script_was_confined(f);
    });
}
