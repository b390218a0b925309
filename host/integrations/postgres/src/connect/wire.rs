//! A connection that speaks PostgreSQL's protocol itself, since the driver has no replication mode.
//!
//! It has only simple queries and COPY, and no timeouts.

use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use headrace_core::Fault;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::Mutex;

use crate::error::is_outage;

/// The most that one call takes from the socket, unless one message is larger.
const READ_BYTES: usize = 256 << 10;
/// A tag, and a length that counts itself.
const HEAD_BYTES: usize = 5;
/// PostgreSQL's own limit for a message.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// One message from the server.
pub(crate) struct Frame {
    pub tag: u8,
    pub body: Bytes,
}

impl Frame {
    pub const COPY_BOTH: u8 = b'W';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_DONE: u8 = b'c';
    pub const DATA_ROW: u8 = b'D';
    pub const NOTICE: u8 = b'N';
    pub const READY: u8 = b'Z';
    const ERROR: u8 = b'E';

    /// The values of a data row. NULL is an empty string.
    pub fn row(&self) -> Result<Vec<String>, Fault> {
        let mut rest = &self.body[..];
        let count = rest.try_get_u16().map_err(|_| not_postgres())?;
        let mut values = Vec::new();
        for _ in 0..count {
            let length = rest.try_get_i32().map_err(|_| not_postgres())?;
            let value = rest
                .split_off(..length.max(0) as usize)
                .ok_or_else(not_postgres)?;
            values.push(String::from_utf8_lossy(value).into_owned());
        }
        Ok(values)
    }
}

#[derive(Debug)]
pub(crate) enum WireError {
    Server { code: String, message: String },
    Fault(Fault),
}

impl WireError {
    pub fn of_server(body: &[u8]) -> Self {
        let field = |tag: u8| {
            let mut fields = body.split(|&byte| byte == 0);
            let found = fields.find_map(|field| field.strip_prefix(&[tag]));
            String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
        };
        Self::Server {
            code: field(b'C'),
            message: field(b'M'),
        }
    }

    pub fn is(&self, state: &tokio_postgres::error::SqlState) -> bool {
        matches!(self, Self::Server { code, .. } if code == state.code())
    }
}

impl From<Fault> for WireError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<WireError> for Fault {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Fault(fault) => fault,
            WireError::Server { code, message } => {
                let message = format!("PostgreSQL: {message} (SQLSTATE {code})");
                if is_outage(&code) {
                    Self::transient(message)
                } else {
                    Self::operator(message)
                }
            }
        }
    }
}

pub(super) fn not_postgres() -> Fault {
    Fault::operator("the server does not answer as PostgreSQL does")
}

pub(super) fn broken(error: std::io::Error) -> Fault {
    Fault::transient(format!("the connection to PostgreSQL broke: {error}"))
}

/// The sending half of a [`Wire`], which another task may share.
#[derive(Clone)]
pub(crate) struct WireSender(Arc<Mutex<WriteHalf<Box<dyn Socket>>>>);

impl WireSender {
    /// Sends the message that `write` makes.
    pub async fn send(
        &self,
        write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>,
    ) -> Result<(), Fault> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(|error| Fault::operator(error.to_string()))?;
        let mut socket = self.0.lock().await;
        socket.write_all(&message).await.map_err(broken)?;
        socket.flush().await.map_err(broken)
    }
}

pub(crate) struct Wire {
    socket: ReadHalf<Box<dyn Socket>>,
    pub sender: WireSender,
    received: BytesMut,
    /// How many queries the server has still to finish.
    unfinished: usize,
    /// A read has failed after others brought bytes. The next call to [`Self::fill`] returns this.
    read_error: Option<std::io::Error>,
    /// Whether it is TCP to this machine.
    pub is_loopback: bool,
}

impl Wire {
    pub(super) fn new(socket: Box<dyn Socket>, is_loopback: bool) -> Self {
        let (socket, sender) = tokio::io::split(socket);
        Self {
            socket,
            sender: WireSender(Arc::new(Mutex::new(sender))),
            received: BytesMut::new(),
            unfinished: 0,
            read_error: None,
            is_loopback,
        }
    }

    /// The length of the next message with its tag, if that has arrived.
    fn next_length(&self) -> Option<usize> {
        let length = self.received.get(1..HEAD_BYTES)?.get_u32();
        Some(length as usize + 1)
    }

    /// The next message, if all of it has arrived. What is left of a query that failed is skipped.
    pub fn take(&mut self) -> Result<Option<Frame>, WireError> {
        while let Some(length) = self.next_length() {
            if !(HEAD_BYTES..=MAX_MESSAGE_BYTES + HEAD_BYTES).contains(&length) {
                return Err(not_postgres().into());
            }
            if self.received.len() < length {
                break;
            }
            let tag = self.received[0];
            self.received.advance(HEAD_BYTES);
            let body = self.received.split_to(length - HEAD_BYTES).freeze();
            let is_of_earlier_query = self.unfinished > 1;
            match tag {
                Frame::ERROR => return Err(WireError::of_server(&body)),
                Frame::READY => self.unfinished = self.unfinished.saturating_sub(1),
                _ => {}
            }
            if !is_of_earlier_query {
                return Ok(Some(Frame { tag, body }));
            }
        }
        Ok(None)
    }

    /// Waits for more bytes, takes all that are ready and fit, and returns how many those are.
    /// Cancelling it loses none.
    pub async fn fill(&mut self) -> Result<usize, Fault> {
        if let Some(error) = self.read_error.take() {
            return Err(broken(error));
        }
        let lacking = self
            .next_length()
            .unwrap_or(0)
            .saturating_sub(self.received.len());
        if self.received.capacity() - self.received.len() < lacking.max(READ_BYTES / 8) {
            self.received.reserve(lacking.max(READ_BYTES));
        }
        let before = self.received.len();
        if self
            .socket
            .read_buf(&mut self.received)
            .await
            .map_err(broken)?
            == 0
        {
            return Err(Fault::transient("PostgreSQL closed the connection"));
        }
        // Under TLS a read gives one record, and the server makes one for each change.
        while self.received.len() < self.received.capacity() {
            let read = self.socket.read_buf(&mut self.received).now_or_never();
            if !matches!(read, Some(Ok(1..))) {
                self.read_error = read.and_then(Result::err);
                break;
            }
        }
        Ok(self.received.len() - before)
    }

    pub async fn next(&mut self) -> Result<Frame, WireError> {
        loop {
            if let Some(frame) = self.take()? {
                return Ok(frame);
            }
            self.fill().await?;
        }
    }

    /// Sends a query, and does not wait for its answer.
    pub async fn begin_query(&mut self, sql: &str) -> Result<(), Fault> {
        self.unfinished += 1;
        self.sender.send(|out| frontend::query(sql, out)).await
    }

    /// Returns the rows of all its statements.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, WireError> {
        self.begin_query(sql).await?;
        let mut rows = Vec::new();
        loop {
            let frame = self.next().await?;
            match frame.tag {
                Frame::DATA_ROW => rows.push(frame.row()?),
                Frame::READY => return Ok(rows),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn all_that_is_ready_comes_at_once_though_each_read_gives_one_message() {
        let message = &b"d\0\0\0\x05x"[..];
        let reads = AsyncReadExt::chain(message, message).chain(message);
        let mut wire = Wire::new(Box::new(tokio::io::join(reads, tokio::io::sink())), false);
        assert_eq!(wire.fill().await.unwrap(), 3 * message.len());
        assert_eq!(std::iter::from_fn(|| wire.take().unwrap()).count(), 3);
        assert!(wire.fill().await.unwrap_err().message.contains("closed"));
    }
}
