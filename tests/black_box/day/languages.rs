//! Building and testing in each language, with the profile that `init` picks for the project.

use super::{INIT, Job, jobs, under};
use crate::support::PYTHON3;
use crate::support::Requirement::{Program, Tool};

const NODE: Job = Job {
    needs: &[Tool("node")],
    setup: r#"
        echo '{"private": true, "workspaces": ["apps/*", "packages/*"]}' > package.json
        echo '{"name": "util", "version": "1.0.0", "bin": {"bundle-it": "cli.js"}}' > packages/util/package.json
        printf '#!/usr/bin/env node\nconsole.log("built by", process.versions.node.split(".")[0])' > packages/util/cli.js
        echo '{"name": "web", "version": "1.0.0", "scripts": {"build": "bundle-it", "test": "node --test"}}' > apps/web/package.json
        echo 'require("node:test")("it works", () => {})' > apps/web/web.test.js; echo node_modules > .gitignore
        npm install --offline --silent; git add -A; git commit -qm node"#,
    is_slow: true,
    ..INIT
};

const PYTHON: Job = Job {
    needs: &[PYTHON3],
    setup: "touch requirements.txt
            printf 'import unittest\\nclass T(unittest.TestCase):\\n def test(self): print(\"tested\")\\n' > test_app.py",
    ..INIT
};

const RUST: Job = Job {
    needs: &[Tool("rust"), Program("cc")],
    setup: r#"
        mkdir -p ~/.cargo/bin src; for name in rustup cargo rustc; do ln -s $TOOLS/rust/rustup ~/.cargo/bin/$name; done
        rustup toolchain link own $TOOLS/rust; rustup default own
        printf '[package]\nname = "app"\nedition = "2021"\n' > Cargo.toml
        echo 'fn main() { println!("built") } #[test] fn works() {}' > src/main.rs"#,
    is_slow: true,
    ..INIT
};

const GO: Job = Job {
    needs: &[Tool("go")],
    setup: r#"
        mkdir -p ~/sdk/go; ln -s $TOOLS/go/bin ~/sdk/go/bin; go telemetry off; go mod init app
        printf 'package main\nfunc main() { println("built") }\n' > main.go; go build"#,
    is_slow: true,
    ..INIT
};

const JAVA: Job = Job {
    needs: &[Program("javac")],
    setup: r#"
        echo 'class App { public static void main(String[] words) throws Exception {
          System.out.println(java.security.MessageDigest.getInstance("SHA-256").getAlgorithm()); } }' > App.java"#,
    is_slow: true,
    ..under("shell")
};

/// Debian's own repository stands in for a registry.
const MAVEN: Job = Job {
    needs: &[Program("mvn")],
    setup: r#"
        mkdir -p src/main/java; echo 'class App { public static void main(String[] w) { System.out.println("built"); } }' > src/main/java/App.java
        plugin() { echo "<plugin><artifactId>$1</artifactId><version>$(ls /usr/share/maven-repo/org/apache/maven/plugins/$1 | head -n1)</version></plugin>"; }
        central='<id>central</id><url>file:///usr/share/maven-repo</url><releases><checksumPolicy>ignore</checksumPolicy></releases>'
        echo "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>app</artifactId><version>1</version>
          <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
          <pluginRepositories><pluginRepository>$central</pluginRepository></pluginRepositories>
          <repositories><repository>$central</repository></repositories>
          <build><plugins>$(plugin maven-compiler-plugin)$(plugin maven-resources-plugin)</plugins></build></project>" > pom.xml"#,
    is_slow: true,
    ..INIT
};

const GRADLE: Job = Job {
    needs: &[Tool("gradle"), Program("javac")],
    setup: r#"
        mkdir -p src/main/java; echo 'class App { public static void main(String[] w) { System.out.println("built"); } }' > src/main/java/App.java
        echo 'plugins { id "java" }' > build.gradle; ln -s $TOOLS/gradle/bin/gradle ~/bin"#,
    variables: &[("GRADLE_OPTS", "-Dorg.gradle.daemon=false")],
    is_slow: true,
    ..INIT
};

const RUBY: Job = Job {
    needs: &[Program("bundle")],
    setup: r#"
        mkdir -p ~/greeter/lib vendor/cache; cd ~/greeter; echo 'puts "hello from a gem"' > lib/greeter.rb
        echo 'Gem::Specification.new { |s| s.name = "greeter"; s.version = "1.0"; s.summary = "x"; s.authors = ["x"]; s.files = ["lib/greeter.rb"] }' > greeter.gemspec
        gem build -o ~/project/vendor/cache/greeter-1.0.gem greeter.gemspec
        cd ~/project; printf 'source "https://packages.test"\ngem "greeter"\n' > Gemfile"#,
    variables: &[("GEM_HOME", "~/.gem")],
    is_slow: true,
    ..INIT
};

const C: Job = Job {
    needs: &[Program("cc"), Program("make"), Program("ccache"), Program("cmake"), Program("ninja"), Program("gdb")],
    setup: r#"
        printf '#include <stdio.h>\nint main(void) { return puts("built") < 0; }\n' > app.c
        printf 'app: app.o\ncheck: app\n\t./app\n' > Makefile
        printf 'cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_executable(app app.c)\nenable_testing()\nadd_test(app app)\n' > CMakeLists.txt"#,
    ..INIT
};

const PRE_COMMIT: Job = Job {
    needs: &[Program("pre-commit")],
    setup: "echo 'repos: [{repo: local, hooks: [{id: a, name: lint, entry: \"true\", language: system}]}]' > .pre-commit-config.yaml
            git add -A; git commit -qm hooks",
    is_slow: true,
    ..INIT
};

const BROWSER: Job = Job {
    needs: &[Program("chromium")],
    setup: r#"
        touch playwright.config.js
        echo '<p id=a></p><script>a.textContent = "rendered " + (document.createElement("canvas").getContext("2d").measureText("x").width > 0)</script>' > page.html"#,
    needs_namespaces: true,
    is_slow: true,
    ..INIT
};

jobs! {
    node_is_the_version_manager_s: Job { profile: Some("shell"), ..NODE }, "node -p 'process.versions.node.split(\".\")[0]'" => "24";
    npm_tests_every_workspace: NODE, "npm test --silent -w web | grep -o 'pass 1'" => "pass 1";
    npm_builds_from_a_subdirectory: Job { directory: "apps/web", ..NODE }, "npm run --silent build" => "built by 24";
    npm_installs_and_builds_in_a_worktree: Job { directory: "../feature", ..NODE },
        "npm install --offline --silent; npm run --silent build -w web" => "built by 24";
    python_runs_its_tests: PYTHON, "/usr/bin/python3 -m unittest 2>/dev/null" => "tested";
    python_makes_an_environment_and_a_process_pool: Job { is_slow: true, ..PYTHON },
        "/usr/bin/python3 -m venv --without-pip .venv; .venv/bin/python -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))'" => "[1]";
    cargo_builds_and_tests: RUST, "cargo run -q; cargo test -q | grep -o '1 passed'" => "built\n1 passed";
    rustc_is_rustup_s_in_a_plain_shell: Job { profile: Some("shell"), ..RUST }, "rustc src/main.rs; ./main" => "built";
    go_builds_from_a_subdirectory: Job { directory: "apps", ..GO }, "go run .. 2>&1" => "built";
    javac_compiles_and_the_jvm_finds_its_security_settings: JAVA, "javac App.java; jar cfe app.jar App App.class; java -jar app.jar" => "SHA-256";
    maven_compiles: MAVEN, "mvn -q compile > log 2>&1; java -cp target/classes App" => "built";
    gradle_builds: GRADLE, "gradle -q --offline build; java -cp build/libs/project.jar App" => "built";
    bundler_installs_and_runs_a_gem: RUBY, "bundle install --local --quiet; bundle exec ruby -e 'require \"greeter\"'" => "hello from a gem";
    make_builds_with_ccache: C, "make -s check CC='ccache cc'; rm app.o; make -s CC='ccache cc'; ccache --print-stats | grep direct_cache_hit" => "built\ndirect_cache_hit\t1";
    ccache_works_in_a_plain_shell: Job { profile: Some("shell"), ..C }, "make -s check CC='ccache cc'" => "built";
    cmake_builds_with_ninja_and_runs_the_tests: Job { is_slow: true, ..C },
        "cmake -G Ninja -B build > log; cmake --build build > log; cd build; ctest | grep -o '100% tests passed'" => "100% tests passed";
    the_address_sanitizer_checks_for_leaks: C, "cc -fsanitize=address app.c; ./a.out" => "built";
    gdb_stops_at_a_breakpoint: Job { is_slow: true, ..C }, "cc -g app.c; gdb -batch -ex 'break main' -ex run ./a.out | grep -o '^Breakpoint 1, main'" => "Breakpoint 1, main";
    pre_commit_runs_the_hooks: PRE_COMMIT, "pre-commit run --all-files | tr -d ." => "lintPassed";
    pre_commit_works_in_a_plain_shell: Job { profile: Some("shell"), ..PRE_COMMIT }, "pre-commit run --all-files | tr -d ." => "lintPassed";
    chromium_renders_a_page: BROWSER,
        "chromium --headless --disable-gpu --no-first-run --disable-background-networking --dump-dom page.html 2>/dev/null | grep -o '>rendered true'" => ">rendered true";
}
