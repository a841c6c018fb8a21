//! Parses the built-in profiles, so that a launch need not.

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=profiles");
    let output = std::env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("cargo has not set `OUT_DIR`"))?;
    pack_all(Path::new("profiles"), Path::new(&output))
}

fn pack_all(profiles: &Path, output: &Path) -> io::Result<()> {
    fs::create_dir_all(output)?;
    for entry in profiles.read_dir()? {
        let entry = entry?;
        let (path, destination) = (entry.path(), output.join(entry.file_name()));
        if path.is_dir() {
            pack_all(&path, &destination)?;
        } else if path.extension().is_some_and(|extension| extension == "sbx") {
            // Without a tree the text is parsed when it is used, which reports what is wrong with it.
            let tree = sbxc_grammar::pack(&fs::read_to_string(&path)?).unwrap_or_default();
            fs::write(destination.with_extension("tree"), tree)?;
        }
    }
    Ok(())
}
