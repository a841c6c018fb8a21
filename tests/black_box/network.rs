//! `connect`, `deny connect` and `listen`, against servers that the tests start.

mod clients;
mod direct;
mod lifetime;
mod local;
mod matching;
mod statements;
mod upstream;

use crate::support::{Fixture, PYTHON3, Ran, require};

/// What the scripts of [`python`] can use.
const PRELUDE: &str = r#"
import os, socket, struct, sys, time
def proxy():
    return socket.create_connection(('127.0.0.1', int(os.environ['HTTP_PROXY'].rsplit(':', 1)[1])), 60)
def rest(peer):
    return b''.join(iter(lambda: peer.recv(65536), b''))
def send(request):
    peer = proxy()
    peer.sendall(request.encode('latin-1'))
    return rest(peer).decode('latin-1')
def tunnel(target):
    peer, head = proxy(), b''
    peer.sendall(f'CONNECT {target} HTTP/1.1\r\n\r\n'.encode())
    while not head.endswith(b'\r\n\r\n'):
        head += peer.recv(1) or sys.exit('no answer')
    return head.split()[1].decode(), peer
def socks(address, port):
    peer = proxy()
    peer.sendall(b'\5\1\0\5\1\0' + address + struct.pack('>H', port))
    return peer.makefile('rb').read(12)[3]
"#;

fn python(f: &Fixture, code: &str) -> Ran {
    require(&[PYTHON3]);
    f.run_through("", ["/usr/bin/python3", "-c", &format!("{PRELUDE}{code}")])
}
