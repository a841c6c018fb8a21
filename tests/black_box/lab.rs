//! The network lab itself, which the other network tests rely on.

use std::io::ErrorKind;
use std::net::{TcpStream, ToSocketAddrs as _};

use crate::servers::{echo, serve};
use crate::support::fixture;
use crate::support::lab::{OWN, PRIVATE, PUBLIC, in_lab};

#[test]
fn only_its_own_names_and_addresses_exist() {
    in_lab(&["private.test", &format!("{PUBLIC} public.test")], || {
        let namespace = |task: &str| std::fs::read_link(format!("/proc/{task}/ns/net")).unwrap();
        assert_ne!(namespace("thread-self"), namespace("self"));
        serve("[::]:80", echo);
        for (name, address) in [("private.test", PRIVATE), ("public.test", PUBLIC), (OWN, OWN)] {
            assert_eq!(TcpStream::connect((name, 80)).unwrap().peer_addr().unwrap().ip().to_string(), address);
        }
        assert!(("absent.test", 80).to_socket_addrs().is_err());
        assert_eq!(TcpStream::connect((PRIVATE, 81)).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn an_ordinary_user_s_programs_have_no_capabilities_in_it() {
    in_lab(&[], || {
        fixture()
            .host("grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/self/status | cut -f2 | tr -s 0 | xargs")
            .prints("0 0 0 0");
    });
}
