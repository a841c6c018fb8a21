//! The calls that the broker answers only for a [bare](super::bare) sandbox.

mod attributes;
mod looks;
mod signals;
mod sockets;
mod unix;

use rustix::io::Errno;
use sbxc_compiler::backend::seccomp::bare::BareCall;

use super::bare::{Address, Bare};
use super::call::Call;
use super::outcome::{Made, Stop};

impl Bare<'_> {
    /// A call on a socket never goes on to the kernel, since its descriptor can be swapped for another. One on a
    /// process has all its arguments in registers, and so can.
    pub fn serve(&self, call: &Call<'_>, kind: BareCall, words: &[u64; 6]) -> Result<Made, Stop> {
        let [first, second, third, ..] = words.map(|word| word as i32);
        let address = || Address::read(call.caller, words[1], third);
        match kind {
            BareCall::Socket => Ok(self.make_socket(call, first, second, third)?),
            BareCall::Bind => self.bind(call, first, &address()?),
            BareCall::Connect => Ok(self.connect(call, first, &address()?)?),
            BareCall::Listen => Ok(self.listen(call, first, second)?),
            BareCall::Kill if first == -1 => Ok(self.processes.signal_all(call, second)?),
            BareCall::Kill => Ok(self.processes.admit_process_or_group(first)?),
            BareCall::SetOwner => Ok(self.processes.admit_process_or_group(third)?),
            BareCall::Signal | BareCall::Adjust => Ok(self.processes.admit_process(first)?),
            BareCall::Prioritise(of_process) if first as u32 == of_process => {
                Ok(self.processes.admit_process(second)?)
            }
            BareCall::Prioritise(_) => Err(Errno::PERM.into()),
            BareCall::JoinGroup => Ok(self.processes.admit_group(second).map_err(|_| Errno::PERM)?),
            BareCall::SetForeground => Ok(self.processes.set_foreground(call, first, words[2])?),
            BareCall::GetAttribute { follow } => Ok(attributes::get(call, words, follow)?),
            BareCall::ListAttributes { follow } => Ok(attributes::list(call, words, follow)?),
        }
    }
}
