//! Why a message is answered with an error, and why the stream cannot be read any further.

use std::io;

use lsp_types::error_codes::{REQUEST_FAILED, SERVER_NOT_INITIALIZED};
use sbxc_compiler::text::visible;

/// The codes that JSON-RPC defines.
const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;

/// The editor gets this as a response, and the server goes on.
#[derive(Debug, thiserror::Error)]
pub(super) enum ResponseError {
    #[error("this is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("a message is at most {0} bytes")]
    TooLarge(u64),
    #[error("a message is a JSON object")]
    NotAnObject,
    #[error("this message names no method")]
    NoMethod,
    #[error("`initialize` comes first")]
    NotInitialized,
    #[error("`initialize` comes only once")]
    AlreadyInitialized,
    #[error("only `exit` follows `shutdown`")]
    ShutDown,
    #[error("`{}` is not supported", visible(.0))]
    UnknownMethod(String),
    #[error("this request names no open document")]
    NoDocument,
    #[error("this request has no valid position")]
    NoPosition,
    #[error("a change to this buffer was lost; edit it again first")]
    StaleDocument,
    #[error("cannot make a copy of `{profile}` to show: {cause}")]
    CannotCopy { profile: String, cause: String },
}

impl ResponseError {
    pub fn code(&self) -> i64 {
        match self {
            Self::NotJson(_) => PARSE_ERROR,
            Self::TooLarge(_) | Self::NotAnObject | Self::NoMethod | Self::AlreadyInitialized | Self::ShutDown => {
                INVALID_REQUEST
            }
            Self::NotInitialized => SERVER_NOT_INITIALIZED,
            Self::UnknownMethod(_) => METHOD_NOT_FOUND,
            Self::NoDocument | Self::NoPosition => INVALID_PARAMS,
            Self::StaleDocument | Self::CannotCopy { .. } => REQUEST_FAILED,
        }
    }
}

/// After this the start of the next message is unknown, so the server ends.
#[derive(Debug, thiserror::Error)]
pub(super) enum FrameError {
    #[error("a header is longer than {0} bytes")]
    LongHeader(u64),
    #[error("a message has no valid `Content-Length` header")]
    NoLength,
    #[error("the input ends inside a header")]
    TruncatedHeader,
    #[error("the input ends inside a message")]
    TruncatedBody,
}

impl From<FrameError> for io::Error {
    fn from(error: FrameError) -> Self {
        Self::other(error)
    }
}
