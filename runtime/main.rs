//! The `sbxc` command.

fn main() -> std::process::ExitCode {
    sbxc::init();
    sbxc::command_line()
}
