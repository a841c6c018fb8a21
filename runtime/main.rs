//! The `sbxc` command.

// Links the unwinder in. Loading `libgcc_s` instead would add about 2% to every launch.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the block declares nothing")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

fn main() -> std::process::ExitCode {
    sbxc::command_line()
}
