//! Validation accepts what the lowerings emit, and rejects it once it is damaged.

#![cfg(test)]

mod broker;
mod corners;
mod gateway;
mod generated;
mod landlock;
mod mounts;
mod process;
mod sbpl;
mod seccomp;
mod support;
