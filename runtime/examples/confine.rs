//! Asks a profile about a path, and then runs a command under it.
//!
//! ```sh
//! cargo run --example confine -- shell ~/.ssh/id_ed25519 ls -A
//! ```

use sbxc::{Access, Profile};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    sbxc::init();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [profile, path, program, rest @ ..] = arguments.as_slice() else {
        return Err("usage: confine PROFILE PATH COMMAND...".into());
    };
    let policy = Profile::named(profile).compile()?;

    let decision = policy.query(Access::Read, path)?;
    println!("{}", decision.summary);
    for rule in &decision.rules {
        println!("  {}", rule.text);
    }

    let outcome = policy.command(program).args(rest).spawn()?.wait()?;
    outcome.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    println!("{}", outcome.status);
    Ok(())
}
