//! Damaged seccomp programs.

use sbxc_compiler::backend::{Artifact, Lowered, Target};

use crate::support::{Compiled, assert_names};

fn program(lowered: &mut Lowered) -> &mut Vec<u8> {
    let Artifact::Native(plan) = &mut lowered.artifact else { panic!("not native") };
    &mut plan.seccomp.program
}

fn compile(arch: &str, profile: &str) -> Compiled {
    crate::support::compile(Target::Native, &format!("home = '/h'\narch = '{arch}'"), profile)
}

#[test]
fn a_program_fits_only_its_own_architecture_and_allowances() {
    let profiles = ["", "allow nesting", "allow debugging", "allow nesting\nallow debugging"];
    let all: Vec<_> = ["x86_64", "aarch64"].iter().flat_map(|arch| profiles.map(|text| compile(arch, text))).collect();
    for (ours, compiled) in all.iter().enumerate() {
        for (theirs, other) in all.iter().enumerate() {
            let swapped = compiled.after(|lowered| *program(lowered) = program(&mut other.lowered.clone()).clone());
            assert_eq!(swapped.is_none(), ours == theirs);
        }
    }
}

#[test]
fn a_change_to_any_opcode_or_operand_is_caught() {
    for arch in ["x86_64", "aarch64"] {
        let mut compiled = compile(arch, "");
        for start in (0..program(&mut compiled.lowered).len()).step_by(8) {
            // In a load, the bit of value 4 picks the other half of an argument.
            for (byte, bit) in [(0, 0x01), (4, 0x01), (4, 0x04), (7, 0x40)] {
                let mismatch = compiled.after(|lowered| program(lowered)[start + byte] ^= bit);
                assert!(mismatch.is_some(), "{arch}: instruction {}, byte {byte}, bit {bit}", start / 8);
            }
        }
    }
}

#[test]
fn a_mismatch_names_the_call_and_both_answers() {
    let mismatch = compile("x86_64", "").after(|lowered| {
        let tiocsti = program(lowered).chunks(8).position(|instruction| instruction[4..] == [0x12, 0x54, 0, 0]);
        program(lowered)[8 * tiocsti.unwrap() + 2] = 1;
    });
    assert_names(
        mismatch,
        "16(0x0, 0x5412) of architecture 0xc000003e the policy says error 1, but the output gives allow",
    );
}
