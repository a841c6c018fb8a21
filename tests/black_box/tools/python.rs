//! pip and uv, building a source distribution into a virtual environment.

use super::{TOOLS, assert_installs, assert_script_was_confined, on_path, with_tools};

#[test]
fn pip_builds_a_package_into_the_active_environment_outside_the_project() {
    with_tools(&[], |f| {
        f.host(
            "python3 -m venv ~/.virtualenvs/app; mkdir ~/.config/pip
             printf '[global]\nindex-url = https://packages.test/python\nretries = 0\n' > ~/.config/pip/pip.conf",
        );
        on_path(f, &[".virtualenvs/app/bin"]);
        f.env("VIRTUAL_ENV", f.home.join(".virtualenvs/app"));
        assert_installs(f.profile("pip"), "pip install greeter");
        f.host("find ~/.cache/pip -name '*.whl'; python -m greeter").shows("greeter-1.0").shows("hello");
        assert_script_was_confined(f);
    });
}

#[test]
fn uv_replaces_the_project_s_active_environment() {
    with_tools(&["uv"], |f| {
        f.host("python3 -m venv --without-pip .venv; touch .venv/bin/old");
        f.env("VIRTUAL_ENV", f.project.join(".venv"));
        f.profile("uv").run(&format!("{TOOLS}/uv/bin/uv venv --clear")).succeeds();
        f.host("test -x .venv/bin/python; test ! -e .venv/bin/old");
    });
}

#[test]
fn uv_makes_an_environment_and_builds_a_package_into_it() {
    with_tools(&["uv"], |f| {
        f.host(&format!("ln -s {TOOLS}/uv/bin/uv ~/.local/bin"));
        on_path(f, &[".local/bin"]);
        f.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\ndependencies = ['greeter']\n");
        f.env("UV_DEFAULT_INDEX", "https://packages.test/python").env("UV_HTTP_RETRIES", "0");
        assert_installs(f.profile("uv"), "uv sync && uv run python -m greeter").shows("hello").lacks("hardlink");
        f.host("find ~/.cache/uv -name '*.whl'; .venv/bin/python -m greeter").shows("greeter-1.0").shows("hello");
        assert_script_was_confined(f);
    });
}
