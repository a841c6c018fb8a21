//! The name server of a sandbox that has a loopback of its own, for clients that know no proxy.
//!
//! A listed name gets an address of that loopback to itself, where each of its ports leads into the gateway. No name
//! is looked up outside until a connection is made.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;

use sbxc_compiler::network::{Destination, Hostname};

use super::dial::Sockets;
use super::dns::{self, DnsAnswer, Question};
use super::listener::{Listener, Service, listen};
use super::name_range::{FIRST_ADDRESS, MAX_PORTS};
use super::route::Router;
use crate::event::{LookupRefusal, Warning};

pub(super) struct NameServer {
    pub socket: UdpSocket,
    inside: Arc<Sockets>,
    addresses: HashMap<Hostname, Ipv4Addr>,
    /// Oldest first. Each is [`Service::Direct`].
    pub listeners: VecDeque<(Listener, Service)>,
}

impl NameServer {
    pub fn new(socket: UdpSocket, inside: Arc<Sockets>) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, inside, addresses: HashMap::new(), listeners: VecDeque::new() })
    }

    /// Answers one query. A client that gets no answer asks again.
    pub fn serve(&mut self, router: &Router) {
        let mut packet = [0; 1500];
        let Ok((length, client)) = self.socket.recv_from(&mut packet) else { return };
        if let Some(question) = packet.get(..length).and_then(dns::question) {
            let answer = self.look_up(&question, router);
            let _ = self.socket.send_to(&question.answer(answer), client);
        }
    }

    fn look_up(&mut self, question: &Question<'_>, router: &Router) -> DnsAnswer {
        let host = match Hostname::parse(&question.name) {
            Ok(Hostname::Name(name)) if name.ends_with(".arpa") => return DnsAnswer::NoName,
            Ok(Hostname::Name(name)) if !name.ends_with(".localhost") => Hostname::Name(name),
            Ok(Hostname::Address(_)) | Err(_) => return DnsAnswer::NoName,
            Ok(_) if question.wants_ipv4 => return DnsAnswer::Address(Ipv4Addr::LOCALHOST),
            Ok(_) => return DnsAnswer::NoRecord,
        };
        // A name that a person may grant has its address too, since only a connection tells the port.
        let network = router.widest_rules();
        let granted = network.grants().filter(|rule| rule.pattern.hosts.covers(&host));
        let ports: BTreeSet<_> = granted.filter_map(|rule| rule.pattern.port).collect();
        let all = ports.into_iter().map(|port| Destination { host: host.clone(), port });
        let open: Vec<_> = all.filter(|destination| network.verdict(destination).passes().is_some()).collect();
        if open.is_empty() {
            report(host, router);
            return DnsAnswer::NoName;
        } else if !question.wants_ipv4 {
            return DnsAnswer::NoRecord;
        }
        let Some(address) = self.address_of(&host) else { return DnsAnswer::Failure };
        let mut answer = DnsAnswer::Failure;
        for destination in open {
            // The command's own server has to be able to bind every address.
            let is_published = router.network.listen.iter().any(|rule| rule.port == destination.port);
            let opened =
                if is_published { Err(io::ErrorKind::AddrInUse.into()) } else { self.open(address, &destination) };
            match opened {
                Ok(()) => answer = DnsAnswer::Address(address),
                Err(error) => router.reporter.warn_once(Warning::NameNotServed { destination, cause: error.into() }),
            }
        }
        answer
    }

    fn address_of(&mut self, host: &Hostname) -> Option<Ipv4Addr> {
        let next = u16::try_from(self.addresses.len() + 1).map(|count| FIRST_ADDRESS.to_bits() | u32::from(count));
        let address = self.addresses.get(host).copied().or(next.ok().map(Ipv4Addr::from_bits))?;
        self.addresses.insert(host.clone(), address);
        Some(address)
    }

    fn open(&mut self, address: Ipv4Addr, destination: &Destination) -> io::Result<()> {
        let is_it = |(_, service): &(_, Service)| matches!(service, Service::Direct(own) if own == destination);
        let entry = match self.listeners.iter().position(is_it).and_then(|at| self.listeners.remove(at)) {
            Some(entry) => entry,
            None => (listen(&*self.inside, (address, destination.port).into())?, Service::Direct(destination.clone())),
        };
        self.listeners.push_back(entry);
        self.listeners.drain(..self.listeners.len().saturating_sub(MAX_PORTS));
        Ok(())
    }
}

fn report(host: Hostname, router: &Router) {
    // Programs look the machine's own name up, and mean to connect nowhere.
    let own = Hostname::parse(&rustix::system::uname().nodename().to_string_lossy());
    if own.as_ref() != Ok(&host) {
        let cap = router.network.deny.iter().find(|cap| cap.pattern.hosts.covers(&host)).cloned();
        let is_expected = router.expected_refusals.iter().any(|pattern| pattern.hosts.covers(&host));
        router.reporter.lookup_refused(LookupRefusal { host, cap, is_expected });
    }
}
