//! A client that speaks HTTP, with all that its requests are served by.

use super::connections::Connection;
use super::http::Origin;
use super::route::Router;
use super::stream::Stream;

pub(super) struct Session<'a> {
    pub client: &'a Stream,
    /// Where the client's connection leads, if it is not the proxy's own.
    pub tunnel: Option<&'a Origin>,
    pub connection: &'a Connection,
    pub router: &'a Router,
}
