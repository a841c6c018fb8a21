//! The proxy against loopback servers, and its address guards against a made-up resolver.
