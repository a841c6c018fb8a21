//! The folders of recorded data.

use std::path::{Path, PathBuf};

use crate::support::{Fixture, fixture};

pub struct Release(PathBuf);

pub struct File {
    /// Its path within the folder that was listed.
    pub name: String,
    pub text: String,
}

impl Release {
    pub fn all() -> Vec<Self> {
        let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/releases").read_dir().unwrap();
        let releases: Vec<_> = folders.map(|entry| Self(entry.unwrap().path())).collect();
        assert!(!releases.is_empty());
        releases
    }

    /// `None` if this release added nothing of that kind.
    pub fn file(&self, name: &str) -> Option<File> {
        let path = self.0.join(name);
        path.exists().then(|| File { name: path.display().to_string(), text: std::fs::read_to_string(path).unwrap() })
    }

    /// The files in a folder, at any depth.
    pub fn files(&self, folder: &str) -> Vec<File> {
        let root = self.0.join(folder);
        let (mut files, mut pending) = (Vec::new(), vec![root.clone()]);
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if path != root {
                let name = path.strip_prefix(&root).unwrap().display().to_string();
                files.push(File { name, text: std::fs::read_to_string(path).unwrap() });
            }
        }
        files
    }

    /// A project that holds the release's profiles and host files, each saved with `encode`.
    pub fn project(&self, encode: impl Fn(&str) -> Vec<u8>) -> Fixture {
        let fixture = fixture();
        for file in self.files("profiles").into_iter().chain(self.files("hosts")) {
            fixture.write(file.name, encode(&file.text));
        }
        fixture
    }
}
